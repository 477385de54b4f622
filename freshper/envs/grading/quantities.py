"""Compare mathematical answers. One scores only if all of it is understood, or it is the reference's text."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from freshper.envs.grading.scalars import Unsettled, is_scalar, same_scalar
from freshper.envs.grading.spelling import plain, same_text
from freshper.envs.grading.statements import as_intervals, names, read
from freshper.envs.grading.tokens import UNION, Tree
from freshper.envs.grading.words import same_unit, without_lead_in

MAX_ANSWER_LENGTH = 500

_UNORDERED = {"set", UNION, "or", "and"}
_MIRRORED = str.maketrans("<>≤≥", "><≥≤")


@dataclass(frozen=True)
class Grade:
    right: bool
    timeouts: int
    """The references against which the comparison was given up. Each counts as wrong."""


def grade(answer: str, references: Iterable[str]) -> Grade:
    """Whether `answer` states the value of any reference. Safe in any thread, and bounded in time."""
    timeouts = 0
    for reference in references:
        try:
            if _states(answer, reference):
                return Grade(True, timeouts)
        except Unsettled:
            timeouts += 1
    return Grade(False, timeouts)


def same_value(answer: str, reference: str) -> bool:
    return grade(answer, [reference]).right


def _states(answer: str, reference: str) -> bool:
    if answer.strip() == reference.strip():
        return True
    if max(len(answer), len(reference)) > MAX_ANSWER_LENGTH:
        return False
    answer, reference = plain(answer), plain(reference)
    stated = without_lead_in(answer)
    if same_text(answer, reference) or same_text(stated, reference):
        return True
    if (wanted := read(reference)) is None:
        return False
    if not names(wanted):  # Where no variable is asked for, 8m is a length.
        stated = re.sub(r"(?<=\d)(?=[mg](?:\^\S+)?$)", " ", stated)
    given = read(stated)
    return given is not None and _same(given, wanted)


def _same(given: Tree, wanted: Tree) -> bool:
    kinds = given[0], wanted[0]
    if kinds == ("relation", "relation") and _same_relation(given, wanted):
        return True
    if given[0] == "relation" and set(given[1]) == {"="}:
        return _equation_states(given, wanted)
    if _is_assignment(wanted):
        return _same(given, wanted[3])
    if "unit" in kinds:
        return _same_measure(given, wanted)
    if is_scalar(given) and is_scalar(wanted):
        return same_scalar(given, wanted)
    if any(intervals := (as_intervals(given), as_intervals(wanted))):
        one_variable = len(names(given) | names(wanted)) == 1
        return one_variable and _same(intervals[0] or given, intervals[1] or wanted)
    if "list" in kinds and set(kinds) <= {"list", "set"}:
        return _same_items(given[1:], wanted[1:], ordered=_has_order(given, wanted))
    if kinds == ("list", "()"):
        return _same_items(given[1:], wanted[1:], ordered=True)
    alike = kinds[0] == kinds[1] != "relation" and not (is_scalar(given) or is_scalar(wanted))
    return alike and _same_items(given[1:], wanted[1:], ordered=kinds[0] not in _UNORDERED)


def _is_assignment(tree: Tree) -> bool:
    return tree[:2] == ("relation", "=") and tree[2][0] == "name" and tree[2][1] not in names(tree[3])


def _equation_states(given: Tree, wanted: Tree) -> bool:
    """`x = 3 + 5 = 8` states 8, because every side but the name does."""
    named = given[2][0] == "name" and given[2][1] not in names(given[-1])
    if _is_assignment(wanted):
        if given[2] != wanted[2]:
            return False
        wanted = wanted[3]
    return wanted[0] != "relation" and all(_same(side, wanted) for side in given[2 + named :])


def _same_relation(given: Tree, wanted: Tree) -> bool:
    """Side by side or mirrored, and with two sides also after terms have changed sides."""
    readings = [(given[1], given[2:])]
    if "∈" not in given[1]:
        readings.append((given[1][::-1].translate(_MIRRORED), given[:1:-1]))
    for signs, sides in readings:
        if signs != wanted[1]:
            continue
        if _same_items(sides, wanted[2:], ordered=True):
            return True
        movable = len(sides) == 2 and names(wanted) and all(map(is_scalar, (*sides, *wanted[2:])))
        if movable and same_scalar(_difference(*sides), _difference(*wanted[2:])):
            return True
    return False


def _difference(left: Tree, right: Tree) -> Tree:
    return ("+", left, ("-", right))


def _same_measure(given: Tree, wanted: Tree) -> bool:
    (unit, one), (other_unit, other) = (
        tree[1:] if tree[0] == "unit" else ("", tree) for tree in (given, wanted)
    )
    if not same_unit(unit, other_unit):
        return False
    if {unit, other_unit} == {"%", ""}:  # 50% is 0.5, and data sets also write it as 50.
        hundredth = ("number", "0.01")
        if _same(("*", one, hundredth), other) if unit else _same(one, ("*", other, hundredth)):
            return True
    return _same(one, other)


def _has_order(given: Tree, wanted: Tree) -> bool:
    """Solutions come in any order. Letters don't, nor unnamed values of x and y."""
    labels = [{item[2] for item in tree[1:] if _is_assignment(item)} for tree in (given, wanted)]
    letters = wanted[0] == "list" and all(item[0] in ("name", "constant") for item in wanted[1:])
    return letters or (len(labels[1]) > 1 and not labels[0])


def _same_items(given: Sequence[Tree], wanted: Sequence[Tree], ordered: bool) -> bool:
    if len(given) != len(wanted):
        return False
    if ordered:
        return all(map(_same, given, wanted))
    unmatched = list(wanted)
    for item in given:
        if (match := next((other for other in unmatched if _same(item, other)), None)) is None:
            return False
        unmatched.remove(match)
    return True
