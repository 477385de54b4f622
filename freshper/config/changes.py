from freshper.config.spec import EXECUTION_KEYS as EXECUTION_KEYS  # MOVED
