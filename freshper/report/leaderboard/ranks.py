from freshper.analysis.statistics import beats as beats  # MOVED
from freshper.analysis.statistics import rank_ranges as rank_ranges  # MOVED
