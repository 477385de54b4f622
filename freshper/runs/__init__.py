"""A run's folder, what made the run, and whether it may go on or stand beside another. No torch."""
