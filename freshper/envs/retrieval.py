"""The record that a generator of passages returns."""

from freshper.retrieval.corpus import Passage

__all__ = ["Passage"]
