"""Problems, where they come from, and how they are split."""

from freshper.data.problem import Problem

__all__ = ["Problem"]
