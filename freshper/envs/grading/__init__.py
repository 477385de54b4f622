"""Find the answer in a reply and compare it with a reference."""

from freshper.envs.grading.extraction import answers, final_answer, tagged, without_drafts
from freshper.envs.grading.phrases import exact_match, lenient_match
from freshper.envs.grading.quantities import MAX_ANSWER_LENGTH, Grade, grade, same_value

__all__ = [
    "MAX_ANSWER_LENGTH",
    "Grade",
    "answers",
    "exact_match",
    "final_answer",
    "grade",
    "lenient_match",
    "same_value",
    "tagged",
    "without_drafts",
]
