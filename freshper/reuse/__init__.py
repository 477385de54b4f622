"""The parts that a method is made of: what to keep, what to draw, how to weight it, and how stale it was."""
