"""A spreadsheet's row of totals, which reads like one more problem."""

import math
import re
from collections.abc import Sequence

from freshper.envs.data.problem import Problem

_LABEL = re.compile(
    r"\W*(grand|sub|overall)?\W*(totals?|sum|summe|gesamt|average|mean|count|合计|总计)\W*", re.I
)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def totals_among(problems: Sequence[Problem]) -> list[Problem]:
    """Known by a label in place of a question, or, in any language, as a closing sum under a word or two."""
    found = [problem for problem in problems if _LABEL.fullmatch(problem.bare or problem.question)]
    if len(found) > len(problems) / 2 > 1:  # then such words are what the task is about
        return []
    *above, last = problems
    if last not in found and re.fullmatch(r"[^\W\d]+( [^\W\d]+)?:?", last.bare or last.question):
        numbers = [number for problem in above if (number := _number(problem)) is not None]
        if len(numbers) > 1 and (total := _number(last)) and math.isclose(sum(numbers), total):
            found.append(last)
    return found


def _number(problem: Problem) -> float | None:
    text = problem.answers[0].replace(",", "") if problem.answers else ""
    return float(text) if _NUMBER.fullmatch(text) else None
