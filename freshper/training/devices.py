from freshper.engines.requirements import require_gpu as require_gpu  # MOVED
