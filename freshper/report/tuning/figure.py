_Sheet = None  # MOVED: the figure of trials is now figures.intervals.trials
