"""Passages, and three ways to search them."""

from freshper.envs.retrieval.base import Passage

__all__ = ["Passage"]
