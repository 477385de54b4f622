"""Compare two numbers or formulas. Fractions are settled here, and the rest by SymPy."""

import operator
from fractions import Fraction

from freshper.envs.grading.statements import names, walk
from freshper.envs.grading.symbolic import equivalent
from freshper.envs.grading.tokens import FUNCTIONS, Tree

_OPERATORS = {"+": operator.add, "*": operator.mul, "/": operator.truediv}
_ARITHMETIC = {"number", "-", "^", *_OPERATORS}
_SCALARS = _ARITHMETIC | FUNCTIONS | {"name", "constant", "root", "factorial", "binom", "floor", "ceiling"}
_MAX_BITS = 20_000
_LEAST_PLACES, _MOST_PLACES, _LEAST_DIGITS = 6, 12, 5
_SIMPLE_DENOMINATOR = 10_000


class Unsettled(Exception):
    """SymPy ran out of time, or gave up."""


def is_scalar(tree: Tree) -> bool:
    return all(node[0] in _SCALARS for node in walk(tree))


def same_scalar(given: Tree, wanted: Tree) -> bool:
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
    if given == wanted:
        return True
    verdict = equivalent(given, wanted, str(_rounding(given) or _rounding(wanted)))
    if verdict is None:
        raise Unsettled
    return verdict


def _fraction(tree: Tree) -> Fraction | None:
    kind = tree[0]
    if kind == "number":
        return Fraction(tree[1])
    if kind not in _ARITHMETIC:
        return None
    parts = [value for part in tree[1:] if (value := _fraction(part)) is not None]
    if len(parts) < len(tree) - 1:
        return None
    if kind == "^":
        return _power(*parts)
    value = -parts[0] if kind == "-" else parts[0]
    for part in parts[1:]:
        value = _OPERATORS[kind](value, part)
        _check_size(value)
    return value


def _power(base: Fraction, exponent: Fraction) -> Fraction | None:
    _check_size(base, abs(exponent))
    return base**exponent.numerator if exponent.denominator == 1 else None


def _check_size(value: Fraction, power: Fraction | int = 1) -> None:
    if power * (max(abs(value.numerator), value.denominator).bit_length() - 1) > _MAX_BITS:
        raise OverflowError


def _repeats(value: Fraction) -> bool:
    """Whether no decimal can state it exactly."""
    return pow(10, value.denominator.bit_length(), value.denominator) != 0


def _rounding(tree: Tree) -> Fraction:
    """How far a decimal may lie from the value that it rounds: 0 unless it is long enough to identify one."""
    if tree[0] == "-":
        return _rounding(tree[1])
    whole, _, places = tree[1].partition(".") if tree[0] == "number" else ("", "", "")
    if (
        places.isdecimal()
        and len(places) >= _LEAST_PLACES
        and len((whole + places).strip("0")) >= _LEAST_DIGITS
    ):
        zeros = len(places) - len(places.lstrip("0"))
        return Fraction(
            1, 2 * 10 ** min(len(places), zeros + _MOST_PLACES)
        )  # A float's last digits are noise.
    return Fraction(0)
