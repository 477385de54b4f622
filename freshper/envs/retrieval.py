"""The record that a generator of passages returns."""

from freshper.retrieval.base import Passage

__all__ = ["Passage"]
