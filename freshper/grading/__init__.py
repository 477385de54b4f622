"""Finds the answer in a reply and compares it with a reference. What is in doubt scores 0.

`extraction` finds the answer, and `spelling` brings it to one form. `statements` and `grammar` read that into
a tree, and `compare` matches two trees, with SymPy (`symbolic`, `algebra`) where fractions do not suffice.
`phrases` compares answers that are text.
"""

from freshper.grading.compare import Grade, grade, is_readable, same_value
from freshper.grading.extraction import final_answer, last_answer, tagged, without_drafts
from freshper.grading.phrases import exact_match, lenient_match
from freshper.grading.statements import MAX_ANSWER_LENGTH

__all__ = [
    "MAX_ANSWER_LENGTH",
    "Grade",
    "exact_match",
    "final_answer",
    "grade",
    "is_readable",
    "last_answer",
    "lenient_match",
    "same_value",
    "tagged",
    "without_drafts",
]
