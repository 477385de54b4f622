"""The record that a generator of problems returns."""

from freshper.data.problem import Problem

__all__ = ["Problem"]
