"""Problems: where they come from, how a row is read, and how they are split. `loading.py` is the way in."""

from freshper.data.problem import Problem

__all__ = ["Problem"]
