from freshper.tuning.tune import ALWAYS_TUNED as ALWAYS_TUNED  # MOVED
