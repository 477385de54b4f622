"""What shows only when rows are compared: repeats, answers that contradict each other, and totals."""

import math
import re
from collections.abc import Iterator, Sequence

from freshper.data.answers import agree
from freshper.data.problem import Problem, as_json, by_identity, folded, normalised

_TOTAL = re.compile(
    r"\W*(grand|sub|overall)?\W*(totals?|sum|summe|gesamt|average|mean|count|合计|总计)( ?\(.*\))?\W*", re.I
)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def without_repeats(problems: Sequence[Problem]) -> list[Problem]:
    """The first row of each problem. Where the answer depends on the framing, the first of each framing."""
    kept = []
    for rows in by_identity(problems).values():
        if _dissenter(rows) is None:
            kept.append(rows[0])
        else:
            kept += [alike[0] for alike in _by_framing(rows)]
    return kept


def contradictions(problems: Sequence[Problem]) -> Iterator[tuple[Problem, str]]:
    """Every row of a problem that has two answers, with the fault. Nothing tells which of them is right."""
    for rows in by_identity(problems).values():
        for alike in _by_framing(rows) if _dissenter(rows) else []:
            if other := _dissenter(alike):
                fault = (
                    f"{other.place}: its answer is {_answer(other)}, but the same question has the answer "
                    f"{_answer(alike[0])} at {alike[0].place}. Correct one of them, or list both answers in "
                    "each row. If another column tells the questions apart, show it with prompt_template."
                )
                yield from ((problem, fault) for problem in alike)


def totals(problems: Sequence[Problem]) -> Iterator[tuple[Problem, str]]:
    """A spreadsheet's totals: a number under a label or, in any language, a closing sum under a few words."""
    found = [
        problem
        for problem in problems
        if _TOTAL.fullmatch(problem.asked) and not problem.image and _number(problem) is not None
    ]
    if not problems or len(found) > len(problems) / 2 > 1:  # then such words are what the task is about
        return
    *above, last = problems
    if last not in found and not last.image and re.fullmatch(r"[^\W\d]+( [^\W\d]+)?:?", last.asked):
        numbers = [number for problem in above if (number := _number(problem)) is not None]
        if len(numbers) > 1 and (total := _number(last)) and math.isclose(sum(numbers), total):
            found.append(last)
    for problem in found:
        cure = "Delete the row, or word it as a question."
        yield problem, f"{problem.place}: '{problem.asked}' looks like a row of totals. {cure}"


def _by_framing(rows: Sequence[Problem]) -> list[list[Problem]]:
    """A system message may ask for another unit, and in a maze or a list of options the layout counts."""
    groups: dict[tuple[str, str], list[Problem]] = {}
    for row in rows:
        layout = folded(row.question).rstrip("?. ") if row.question.count("\n") > 1 else ""
        groups.setdefault((normalised(row.system), layout), []).append(row)
    return list(groups.values())


def _dissenter(rows: Sequence[Problem]) -> Problem | None:
    """The first row whose answer is not that of the first."""
    first = rows[0]
    for row in rows[1:]:
        if first.answers and row.answers:
            if not agree(first.answers, row.answers):
                return row
        elif as_json(first.ground_truth) != as_json(row.ground_truth):
            return row
    return None


def _answer(problem: Problem) -> str:
    return f"'{problem.answers[0] if problem.answers else problem.ground_truth!s:.60}'"


def _number(problem: Problem) -> float | None:
    text = problem.answers[0].replace(",", "") if problem.answers else ""
    return float(text) if _NUMBER.fullmatch(text) else None
