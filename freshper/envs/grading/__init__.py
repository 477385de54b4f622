"""Find the answer in a reply and compare it with a reference."""

from freshper.envs.grading.extraction import final_answer, tagged
from freshper.envs.grading.phrases import exact_match, lenient_match
from freshper.envs.grading.quantities import MAX_ANSWER_LENGTH, same_value

__all__ = ["MAX_ANSWER_LENGTH", "exact_match", "final_answer", "lenient_match", "same_value", "tagged"]
