from freshper.analysis.statistics import margin as margin  # MOVED
