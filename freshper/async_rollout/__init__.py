"""Processes that only generate, while the others train."""
