"""A study's results: read from its runs, stored as a few CSV files, and loaded as DataFrames."""
