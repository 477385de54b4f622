"""Passages, and three ways to search them."""

from freshper.retrieval.base import Passage

__all__ = ["Passage"]
