"""Compares mathematical answers. One scores only if all of it is understood, or it is the reference's text.

`given` is the tree of the answer and `wanted` that of the reference. `grammar.py` lists the kinds of tree.
"""

import re
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from freshper.grading.grammar import FUNCTIONS, MAX_ANSWER_LENGTH, UNION, Tree, parse_answer, variables, walk
from freshper.grading.phrases import picks_option
from freshper.grading.spelling import countable_nouns, normalise_notation, text_tokens, without_lead_in
from freshper.grading.symbolic import equivalent

MAX_BITS = 20_000
# A decimal stands for a value whose digits never end only if it has this many places and significant digits.
_MIN_PLACES = 6
_MIN_DIGITS = 5
_TRUSTED_DIGITS = 12  # A float's later digits are noise.
_MAX_SIMPLE_DENOMINATOR = 10_000

_ARITHMETIC = {"number", "-", "+", "*", "/", "^"}
_SCALARS = _ARITHMETIC | FUNCTIONS | {"name", "constant", "root", "factorial", "binom", "floor", "ceiling"}
_UNORDERED = {"set", UNION, "or", "and"}
_MIRRORED = str.maketrans("<>≤≥", "><≥≤")
_INFINITY = ("constant", "oo")
_HUNDRED = ("number", "100")
_LOOKS_LIKE_A_SHARE = re.compile(r"(?<![\d.])(?:0?\.\d|1(?:\.0*)?(?![\d.]))|/|frac")  # 0.5, 1 or a fraction
_ASKS_FOR_A_PERCENTAGE = re.compile(r"\b(?:what|a|in|the|many) (?:percent|%)", re.IGNORECASE)


class Grade(NamedTuple):
    right: bool
    timeouts: int
    """How many of the references the comparison was given up on. Each counts as wrong."""


def grade(answer: str | None, references: Iterable[str], question: str = "", ordered: bool = False) -> Grade:
    """Compare an answer with each reference. It is safe in any thread, and bounded in time."""
    timeouts = 0
    for reference in references:
        try:
            if answer is not None and _matches(answer, reference, question, ordered):
                return Grade(True, timeouts)
        except TimeoutError:
            timeouts += 1
    return Grade(False, timeouts)


def explain(answer: str | None, right: bool) -> str:
    """Return a sentence that says which answer was read in a reply, and how it was judged."""
    if answer is None:
        return "No final answer was found. One that is hedged, withdrawn or inside <think> does not count."
    return f'The answer "{answer:.200}" {"matches" if right else "does not match"} the reference.'


def same_value(answer: str | None, reference: str, question: str = "", ordered: bool = False) -> bool:
    """Return whether the answer states the reference's value. The question's nouns may follow a number."""
    return grade(answer, [reference], question, ordered).right


def is_readable(reference: str) -> bool:
    """Return whether other spellings of the reference can score. If not, only its own text does."""
    if len(reference) > MAX_ANSWER_LENGTH:
        return False
    text = normalise_notation(reference)
    return parse_answer(text, countable_nouns("", text)) is not None or picks_option(text, text, "")


def _matches(answer: str, reference: str, question: str, ordered: bool) -> bool:
    if answer.strip() == reference.strip():
        return True
    if max(len(answer), len(reference)) > MAX_ANSWER_LENGTH:
        return False

    # First as text.
    answer, reference = normalise_notation(answer), normalise_notation(reference)
    value = without_lead_in(answer)
    if reference and text_tokens(reference) in (text_tokens(answer), text_tokens(value)):
        return True
    if picks_option(value, reference, question):
        return True

    # Then as trees.
    nouns = countable_nouns(question, reference)
    wanted = parse_answer(reference, nouns)
    if wanted is None:
        return False
    if not variables(wanted):  # Where no variable is asked for, 8m is a length and 8g a weight.
        value = re.sub(r"(?<=\d)(?=[mg](?:\^\S+)?$)", " ", value)
    given = parse_answer(value, nouns)
    if given is None:
        return False
    if ordered and wanted[0] == "list":
        wanted = ("sequence", *wanted[1:])
    if _same(given, wanted):
        return True

    # Data sets write 50% as 50. But 0.5 is more likely a share, unless the question asks for a percentage.
    is_share = _LOOKS_LIKE_A_SHARE.search(reference) and not _ASKS_FOR_A_PERCENTAGE.search(question)
    if is_share or any(node[0] == "unit" for node in walk(wanted)):
        return False
    without_sign = _without_percent(given)
    return without_sign != given and _same(without_sign, wanted)


def _without_percent(tree: Tree) -> Tree:
    if tree[:2] == ("unit", "%"):
        tree = tree[2]
    return tuple(_without_percent(part) if isinstance(part, tuple) else part for part in tree)


def _same(given: Tree, wanted: Tree) -> bool:
    if given[0] == wanted[0] == "relation" and _same_relation(given, wanted):
        return True
    if given[0] == "relation" and set(given[1]) == {"="}:
        return _equation_states(given, wanted)
    if _is_assignment(wanted):
        return _same(given, wanted[-1])
    if "unit" in (given[0], wanted[0]):
        return _same_measure(given, wanted)
    if _is_scalar(given) and _is_scalar(wanted):
        return _same_scalar(given, wanted)
    given_intervals, wanted_intervals = _as_intervals(given), _as_intervals(wanted)
    if given_intervals or wanted_intervals:
        has_one_variable = len(variables(given) | variables(wanted)) == 1
        return has_one_variable and _same(given_intervals or given, wanted_intervals or wanted)
    return _same_collection(given, wanted)


def _is_scalar(tree: Tree) -> bool:
    return all(node[0] in _SCALARS for node in walk(tree))


def _is_assignment(tree: Tree) -> bool:
    """Return whether the tree gives a variable a value, as `x = 5` does."""
    return tree[:2] == ("relation", "=") and _is_solved_for(tree[2], tree[3])


def _is_solved_for(side: Tree, value: Tree) -> bool:
    return side[0] == "name" and side[1] not in variables(value)


def _equation_states(equation: Tree, wanted: Tree) -> bool:
    """Return whether every side but a leading name has the wanted value, as in `x = 3 + 5 = 8`."""
    sides = equation[2:]
    if _is_assignment(wanted):
        _, _, name, wanted = wanted
        if sides[0] != name:
            return False
    if _is_solved_for(sides[0], sides[-1]):
        sides = sides[1:]
    return wanted[0] != "relation" and all(_same(side, wanted) for side in sides)


def _same_relation(given: Tree, wanted: Tree) -> bool:
    """Compare two equations or inequalities as they stand, mirrored, or after terms have changed sides."""
    _, given_signs, *given_sides = given
    _, wanted_signs, *wanted_sides = wanted
    readings = [(given_signs, given_sides)]
    if "∈" not in given_signs:
        readings.append((given_signs[::-1].translate(_MIRRORED), given_sides[::-1]))
    for signs, sides in readings:
        if signs != wanted_signs:
            continue
        if _same_in_order(sides, wanted_sides):
            return True
        if len(sides) == 2 and variables(wanted) and all(map(_is_scalar, sides + wanted_sides)):
            differences: list[Tree] = [("+", left, ("-", right)) for left, right in (sides, wanted_sides)]
            # An equation may also be scaled. But with one variable, 2x = 10 is x = 5 left unsolved.
            if signs == "=" and len(variables(wanted)) > 1:
                differences = [("monic", difference) for difference in differences]
            if _same_scalar(*differences):
                return True
    return False


def _same_measure(given: Tree, wanted: Tree) -> bool:
    given_unit, given_value = given[1:] if given[0] == "unit" else ("", given)
    wanted_unit, wanted_value = wanted[1:] if wanted[0] == "unit" else ("", wanted)
    if given_unit == "%" and not wanted_unit:
        return _same(("/", given_value, _HUNDRED), wanted_value)
    if wanted_unit == "%" and not given_unit and _same(given_value, ("/", wanted_value, _HUNDRED)):
        return True
    # Either side may leave out its unit, or the "per day" of a price.
    shorter, longer = sorted((given_unit, wanted_unit), key=len)
    is_price_and_rate = shorter in "$€£¥" and longer.startswith(f"{shorter}/")
    units_agree = shorter in ("", longer) or is_price_and_rate
    return units_agree and _same(given_value, wanted_value)


def _as_intervals(tree: Tree) -> Tree | None:
    """Return the interval or union that `1 < x ≤ 2`, `x < 0 or x > 1` or `x ∈ [0, 1]` allows."""
    if tree[0] not in ("or", "relation") or len(variables(tree)) != 1:
        return None
    if tree[0] == "or":
        intervals = [_as_intervals(part) for part in tree[1:]]
        return (UNION, *intervals) if all(intervals) else None

    _, signs, *sides = tree
    if signs == "∈" and sides[0][0] == "name":
        return tuple(sides[1])
    # Bring it to the form low < x < high.
    if set(signs) <= set(">≥"):
        signs, sides = signs[::-1].translate(_MIRRORED), sides[::-1]
    if len(sides) == 2 and sides[0][0] == "name":
        signs, sides = "<" + signs, [("-", _INFINITY), *sides]
    elif len(sides) == 2:
        signs, sides = signs + "<", [*sides, _INFINITY]
    if len(sides) != 3 or sides[1][0] != "name" or not set(signs) <= set("<≤"):
        return None
    opener = "[" if signs[0] == "≤" else "("
    closer = "]" if signs[1] == "≤" else ")"
    return (opener + closer, sides[0], sides[2])


def _same_collection(given: Tree, wanted: Tree) -> bool:
    given_kind, *given_items = given
    wanted_kind, *wanted_items = wanted
    wanted_names = {item[2] for item in wanted_items if _is_assignment(item)}

    if (given_kind, wanted_kind) in (("list", "list"), ("list", "set"), ("set", "list")):
        # Solutions come in any order. Letters do not, nor do unnamed values for x and y.
        are_letters = wanted_kind == "list" and all(item[0] in ("name", "constant") for item in wanted_items)
        are_unnamed = len(wanted_names) > 1 and not any(map(_is_assignment, given_items))
        is_ordered = are_letters or are_unnamed
    elif given_kind == "()" and wanted_kind == "list":  # (4, 1) stands for x = 4, y = 1.
        return len(wanted_names) == len(wanted_items) and _same_in_order(given_items, wanted_items)
    elif given_kind in ("list", "()") and wanted_kind in ("()", "sequence"):
        is_ordered = True
    elif given_kind == wanted_kind != "relation" and not (_is_scalar(given) or _is_scalar(wanted)):
        is_ordered = given_kind not in _UNORDERED
    else:
        return False
    if is_ordered:
        return _same_in_order(given_items, wanted_items)
    return _same_in_any_order(given_items, wanted_items)


def _same_in_order(given: Sequence[Tree], wanted: Sequence[Tree]) -> bool:
    return len(given) == len(wanted) and all(map(_same, given, wanted))


def _same_in_any_order(given: Sequence[Tree], wanted: Sequence[Tree]) -> bool:
    if len(given) != len(wanted):
        return False
    unmatched = list(wanted)
    for item in given:
        match = next((other for other in unmatched if _same(item, other)), None)
        if match is None:
            return False
        unmatched.remove(match)
    return True


def _same_scalar(given: Tree, wanted: Tree) -> bool:
    """Compare two fractions here, and anything else with SymPy, which may raise TimeoutError."""
    if not variables(given) <= variables(wanted):
        return False
    try:
        given_value, wanted_value = _as_fraction(given), _as_fraction(wanted)
    except ZeroDivisionError:
        return False
    except OverflowError:
        return given == wanted

    if given_value is not None and wanted_value is not None:
        tolerance = _rounding_error(given) if _never_ends(wanted_value) else 0
        # A reference with many places may be a rounding too, but only of a fraction that one would write.
        if not tolerance and _never_ends(given_value) and given_value.denominator <= _MAX_SIMPLE_DENOMINATOR:
            tolerance = _rounding_error(wanted)
        return abs(given_value - wanted_value) <= tolerance
    if given == wanted:
        return True
    verdict = equivalent(given, wanted, str(_rounding_error(given) or _rounding_error(wanted)))
    if verdict is None:
        raise TimeoutError
    return verdict


def _as_fraction(tree: Tree) -> Fraction | None:
    """Work out plain arithmetic, or return None for anything else. Past `MAX_BITS` it overflows."""
    kind, *parts = tree
    if kind == "number":
        return Fraction(parts[0])
    if kind not in _ARITHMETIC:
        return None
    values = [value for value in map(_as_fraction, parts) if value is not None]
    if len(values) < len(parts):
        return None
    bits = [max(abs(value.numerator), value.denominator).bit_length() - 1 for value in values]
    result_bits = bits[0] * abs(values[1]) if kind == "^" else sum(bits)
    if result_bits > MAX_BITS:
        raise OverflowError
    if kind == "+":
        return Fraction(sum(values))
    if kind == "-":
        return -values[0]
    left, right = values
    if kind == "^":
        return left**right.numerator if right.denominator == 1 else None
    return left * right if kind == "*" else left / right


def _never_ends(value: Fraction) -> bool:
    """Return whether no decimal can state the value exactly."""
    return pow(10, value.denominator.bit_length(), value.denominator) != 0


def _rounding_error(tree: Tree) -> Fraction:
    """Return how far a decimal may lie from the value that it rounds, or 0 if it is too short to tell one."""
    if tree[0] == "-":
        return _rounding_error(tree[1])
    if tree[0] != "number":
        return Fraction(0)
    whole, _, places = tree[1].partition(".")
    significant = (whole + places).strip("0")
    if not places.isdecimal() or len(places) < _MIN_PLACES or len(significant) < _MIN_DIGITS:
        return Fraction(0)
    leading_zeros = len(places) - len(places.lstrip("0"))
    return Fraction(1, 2 * 10 ** min(len(places), leading_zeros + _TRUSTED_DIGITS))
