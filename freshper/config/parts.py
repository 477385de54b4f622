from freshper.config.spec import Parts as Parts  # MOVED
