"""Compare mathematical answers. One scores only if all of it is understood, or it is the reference's text."""

import re
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from freshper.grading.grammar import FUNCTIONS, UNION, Tree
from freshper.grading.phrases import chooses
from freshper.grading.spelling import pieces, plain
from freshper.grading.statements import MAX_ANSWER_LENGTH, as_intervals, names, read, walk
from freshper.grading.symbolic import equivalent
from freshper.grading.words import nouns, without_lead_in

_UNORDERED = {"set", UNION, "or", "and"}
_MIRRORED = str.maketrans("<>≤≥", "><≥≤")
_ARITHMETIC = {"number", "-", "+", "*", "/", "^"}
_SCALARS = _ARITHMETIC | FUNCTIONS | {"name", "constant", "root", "factorial", "binom", "floor", "ceiling"}
_MAX_BITS, _SIMPLE_DENOMINATOR = 20_000, 10_000
_LEAST_PLACES, _MOST_PLACES, _LEAST_DIGITS = 6, 12, 5


class Grade(NamedTuple):
    right: bool
    timeouts: int
    """The references against which the comparison was given up. Each counts as wrong."""


def grade(answer: str | None, references: Iterable[str], question: str = "", ordered: bool = False) -> Grade:
    """Whether `answer` states the value of any reference. Safe in any thread, and bounded in time."""
    timeouts = 0
    for reference in references:
        try:
            if answer is not None and _states(answer, reference, question, ordered):
                return Grade(True, timeouts)
        except TimeoutError:
            timeouts += 1
    return Grade(False, timeouts)


def same_value(answer: str | None, reference: str, question: str = "", ordered: bool = False) -> bool:
    return grade(answer, [reference], question, ordered).right


def is_readable(reference: str) -> bool:
    """Whether other spellings of `reference` can score. If not, only its own text does."""
    text = plain(reference) if len(reference) <= MAX_ANSWER_LENGTH else ""
    return bool(read(text, nouns("", text)) or chooses(text, text, ""))


def _states(answer: str, reference: str, question: str, ordered: bool) -> bool:
    if answer.strip() == reference.strip():
        return True
    if max(len(answer), len(reference)) > MAX_ANSWER_LENGTH:
        return False
    answer, reference = plain(answer), plain(reference)
    stated, counted = without_lead_in(answer), nouns(question, reference)
    is_its_text = reference and pieces(reference) in (pieces(answer), pieces(stated))
    if is_its_text or chooses(stated, reference, question):
        return True
    if (wanted := read(reference, counted)) is None:
        return False
    if not names(wanted):  # Where no variable is asked for, 8m is a length.
        stated = re.sub(r"(?<=\d)(?=[mg](?:\^\S+)?$)", " ", stated)
    if (given := read(stated, counted)) is None:
        return False
    # Data sets write 50% as 50. But 0.5 is more likely a share, unless the question asks for a percentage.
    is_share = re.search(r"(?<![\d.])(?:0?\.\d|1(?:\.0*)?(?![\d.]))|/|frac", reference)
    is_percentage = not is_share or re.search(r"(?i)\b(?:what|a|in|the|many) (?:percent|%)", question)
    if ordered and wanted[0] == "list":
        wanted = ("sequence", *wanted[1:])
    if is_percentage and all(node[0] != "unit" for node in walk(wanted)):
        return any(_same(tree, wanted) for tree in dict.fromkeys([given, _without_percent(given)]))
    return _same(given, wanted)


def _without_percent(tree: Tree) -> Tree:
    parts = tree[2] if tree[:2] == ("unit", "%") else tree
    return tuple(_without_percent(part) if isinstance(part, tuple) else part for part in parts)


def _same(given: Tree, wanted: Tree) -> bool:
    kinds = given[0], wanted[0]
    if kinds == ("relation", "relation") and _same_relation(given, wanted):
        return True
    if given[0] == "relation" and set(given[1]) == {"="}:
        if _is_assignment(wanted) and given[2] != wanted[2]:
            return False
        # x = 3 + 5 = 8 states 8, because every side but the name does.
        named = given[2][0] == "name" and given[2][1] not in names(given[-1])
        value = wanted[3] if _is_assignment(wanted) else wanted
        return value[0] != "relation" and all(_same(side, value) for side in given[2 + named :])
    if _is_assignment(wanted):
        return _same(given, wanted[3])
    if "unit" in kinds:
        return _same_measure(given, wanted)
    if _is_scalar(given) and _is_scalar(wanted):
        return _same_scalar(given, wanted)
    if any(intervals := (as_intervals(given), as_intervals(wanted))):
        one_variable = len(names(given) | names(wanted)) == 1
        return one_variable and _same(intervals[0] or given, intervals[1] or wanted)
    labels = [{item[2] for item in tree[1:] if _is_assignment(item)} for tree in (given, wanted)]
    if "list" in kinds and set(kinds) <= {"list", "set"}:
        # Solutions come in any order. Letters don't, nor unnamed values of x and y.
        letters = wanted[0] == "list" and all(item[0] in ("name", "constant") for item in wanted[1:])
        return _same_items(given[1:], wanted[1:], ordered=letters or (len(labels[1]) > 1 and not labels[0]))
    is_point = kinds == ("()", "list") and len(labels[1]) == len(wanted) - 1  # (4, 1) for x = 4, y = 1
    if is_point or (kinds[0] in ("list", "()") and kinds[1] in ("()", "sequence")):
        return _same_items(given[1:], wanted[1:], ordered=True)
    alike = kinds[0] == kinds[1] != "relation" and not (_is_scalar(given) or _is_scalar(wanted))
    return alike and _same_items(given[1:], wanted[1:], ordered=kinds[0] not in _UNORDERED)


def _is_assignment(tree: Tree) -> bool:
    return tree[:2] == ("relation", "=") and tree[2][0] == "name" and tree[2][1] not in names(tree[3])


def _same_relation(given: Tree, wanted: Tree) -> bool:
    """Side by side or mirrored, and with two sides also after terms have changed sides or been scaled."""
    readings = [(given[1], given[2:])]
    if "∈" not in given[1]:
        readings.append((given[1][::-1].translate(_MIRRORED), given[:1:-1]))
    for signs, sides in readings:
        if signs == wanted[1] and _same_items(sides, wanted[2:], ordered=True):
            return True
        movable = len(sides) == 2 and names(wanted) and all(map(_is_scalar, (*sides, *wanted[2:])))
        gaps: list[Tree] = [("+", pair[0], ("-", pair[1])) for pair in (sides, wanted[2:])]
        if signs == "=" and len(names(wanted)) > 1:  # With one variable, 2x = 10 is x = 5 left unsolved.
            gaps = [("monic", gap) for gap in gaps]
        if signs == wanted[1] and movable and _same_scalar(*gaps):
            return True
    return False


def _same_measure(given: Tree, wanted: Tree) -> bool:
    unit, one = given[1:] if given[0] == "unit" else ("", given)
    other_unit, other = wanted[1:] if wanted[0] == "unit" else ("", wanted)
    if (unit, other_unit) == ("%", ""):
        return _same(("/", one, ("number", "100")), other)
    if (unit, other_unit) == ("", "%") and _same(one, ("/", other, ("number", "100"))):
        return True
    short, long = sorted((unit, other_unit), key=len)  # Either may be left out, and so may a price's rate.
    return (short in ("", long) or (short in "$€£¥" and long.startswith(f"{short}/"))) and _same(one, other)


def _same_items(given: Sequence[Tree], wanted: Sequence[Tree], ordered: bool) -> bool:
    if ordered or len(given) != len(wanted):
        return len(given) == len(wanted) and all(map(_same, given, wanted))
    unmatched = list(wanted)
    for item in given:
        if (match := next((other for other in unmatched if _same(item, other)), None)) is None:
            return False
        unmatched.remove(match)
    return True


def _is_scalar(tree: Tree) -> bool:
    return all(node[0] in _SCALARS for node in walk(tree))


def _same_scalar(given: Tree, wanted: Tree) -> bool:
    """Fractions are settled here, and the rest by SymPy."""
    if not names(given) <= names(wanted):
        return False
    try:
        one, other = _fraction(given), _fraction(wanted)
    except ZeroDivisionError:
        return False
    except OverflowError:
        return given == wanted
    if one is not None and other is not None:
        # A reference with many places may be a rounding too, but only of a fraction that one would write.
        rounded = _rounding(given) if _repeats(other) else 0
        if _repeats(one) and one.denominator <= _SIMPLE_DENOMINATOR:
            rounded = rounded or _rounding(wanted)
        return abs(one - other) <= rounded
    verdict = given == wanted or equivalent(given, wanted, str(_rounding(given) or _rounding(wanted)))
    if verdict is None:
        raise TimeoutError
    return verdict


def _fraction(tree: Tree) -> Fraction | None:
    kind = tree[0]
    if kind == "number":
        return Fraction(tree[1])
    parts = [value for part in tree[1:] if kind in _ARITHMETIC and (value := _fraction(part)) is not None]
    if len(parts) < len(tree) - 1:
        return None
    bits = [max(abs(part.numerator), part.denominator).bit_length() - 1 for part in parts]
    if (bits[0] * abs(parts[1]) if kind == "^" else sum(bits)) > _MAX_BITS:
        raise OverflowError
    if kind == "^":
        return parts[0] ** parts[1].numerator if parts[1].denominator == 1 else None
    if kind in "*/":
        return parts[0] * parts[1] if kind == "*" else parts[0] / parts[1]
    return Fraction(sum(parts)) if kind == "+" else -parts[0]


def _repeats(value: Fraction) -> bool:
    """Whether no decimal can state it exactly."""
    return pow(10, value.denominator.bit_length(), value.denominator) != 0


def _rounding(tree: Tree) -> Fraction:
    """How far a decimal may lie from the value that it rounds: 0 unless it is long enough to identify one."""
    if tree[0] == "-":
        return _rounding(tree[1])
    whole, _, places = tree[1].partition(".") if tree[0] == "number" else ("", "", "")
    digits, zeros = (whole + places).strip("0"), len(places) - len(places.lstrip("0"))
    if not places.isdecimal() or len(places) < _LEAST_PLACES or len(digits) < _LEAST_DIGITS:
        return Fraction(0)
    return Fraction(1, 2 * 10 ** min(len(places), zeros + _MOST_PLACES))  # A float's last digits are noise.
