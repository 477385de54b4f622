"""Find the answer in a reply and compare it with a reference."""

from freshper.grading.extraction import final_answer, last_answer, tagged, without_drafts
from freshper.grading.phrases import exact_match, lenient_match
from freshper.grading.quantities import Grade, grade, is_readable, same_value
from freshper.grading.statements import MAX_ANSWER_LENGTH

__all__ = ["MAX_ANSWER_LENGTH", "final_answer", "last_answer", "tagged", "without_drafts"]
__all__ += ["Grade", "exact_match", "grade", "is_readable", "lenient_match", "same_value"]
