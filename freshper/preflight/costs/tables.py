FILES = ("cost.md", "cost.csv")  # MOVED
