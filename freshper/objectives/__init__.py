"""Advantages and losses, as pure functions."""

LARGEST_LOG_RATIO = 20.0
"""A very stale ratio can overflow float32, and 0 × ∞ would poison the gradient."""
