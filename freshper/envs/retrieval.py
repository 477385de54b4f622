"""The record that a generator of passages returns."""

from freshper.retrieval import Passage

__all__ = ["Passage"]
