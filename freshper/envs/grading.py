"""The grader's functions that an environment or a reward function may call."""

from freshper.grading.compare import same_value
from freshper.grading.extraction import final_answer

__all__ = ["final_answer", "same_value"]
