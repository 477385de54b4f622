"""The grader's functions that an environment or a reward function may call."""

from freshper.grading import final_answer, same_value

__all__ = ["final_answer", "same_value"]
