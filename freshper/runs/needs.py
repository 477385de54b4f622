from freshper.config.resolve import check_needs as check_needs  # MOVED
