from freshper.runs.identity import scope_of_arms as arms_share  # noqa  # MOVED
from freshper.tuning.searches import as_tuned as as_tuned  # MOVED
from freshper.tuning.records import unequal_starts as doubts  # noqa  # MOVED
