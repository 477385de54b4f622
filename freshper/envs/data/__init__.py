"""Problems, where they come from, and how they are split."""

from freshper.envs.data.problem import Problem

__all__ = ["Problem"]
