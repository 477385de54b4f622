"""Passages, and three ways to search them. `pooling.py` is the way in."""

from freshper.retrieval.corpus import Passage

__all__ = ["Passage"]
