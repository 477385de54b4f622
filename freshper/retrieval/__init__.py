"""Passages, and three ways to search them. `pooling.py` is the way in."""
