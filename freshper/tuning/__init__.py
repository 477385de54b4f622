"""Tuned studies: their trials, the rule that selects each winner, and joining one that is published."""
