"""Sets arms against each other at an equal budget: any two of them, or all of them in a ranking."""
