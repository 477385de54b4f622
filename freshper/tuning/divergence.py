from freshper.tuning.selection import has_diverged as has_diverged  # MOVED
from freshper.tuning.selection import losing_if_it_diverges as losing_if_it_diverges  # MOVED
