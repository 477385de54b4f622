"""Checks of the values that a user's code hands back, made before any of them can reach an update.

Each returns the value as a plain Python type. Its `what` opens the message, as in "Guess.act: the reward".
"""

import math
import re
import reprlib
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, NoReturn

from freshper.errors import UserError

MAX_REWARD = 1e15  # The squares of a batch's rewards must add up in float32.
MAX_MEASURE = 1e300
MAX_REMARK = 4000  # characters
SURROGATE = re.compile("[\ud800-\udfff]")


def refuse(value: object, what: str, wanted: str) -> NoReturn:
    raise UserError(f"{what} is {reprlib.repr(value)}, but must be {wanted}.")


def is_number(value: Any, limit: float = MAX_MEASURE) -> bool:
    """Return whether the value is a number of Python, NumPy or torch within the limit. NaN is not."""
    try:
        return not isinstance(value, str | bytes) and math.fabs(value) <= limit
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return False


def reward(value: Any, what: str) -> float:
    if not is_number(value, MAX_REWARD):
        refuse(value, what, f"a finite number between -{MAX_REWARD:g} and {MAX_REWARD:g}")
    return float(value)


def flag(value: Any, what: str) -> bool:
    """Accept a match or None too, but not text, a mapping or 0.5, which would pass for True by mistake."""
    try:
        if not value:
            return False
    except (ValueError, RuntimeError):  # It is an array of several values.
        refuse(value, what, "True or False")
    is_other_number = hasattr(value, "__float__") and value != 1
    if is_other_number or isinstance(value, str | Mapping):
        refuse(value, what, "True or False")
    return True


def text(value: object, what: str) -> str:
    if not isinstance(value, str):
        refuse(value, what, "a string")
    if SURROGATE.search(value):
        refuse(value, what, "text that UTF-8 can hold, with no lone surrogate")
    return value


def remark(value: object, what: str) -> str:
    """Accept any string, and mend or shorten it, since text that is only logged must not stop a run."""
    if not isinstance(value, str):
        refuse(value, what, "a string")
    short = value if len(value) <= MAX_REMARK else f"{value[: MAX_REMARK - 1]}…"
    return SURROGATE.sub("\ufffd", short)


def items(value: Any, what: str, count: int | None = None) -> list[Any]:
    is_ordered = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | set)
    if not is_ordered or getattr(value, "ndim", 1) == 0:
        refuse(value, what, "a list")
    found = list(value)
    if count is not None and len(found) != count:
        refuse(found, what, f"a list of {count}, not of {len(found)}")
    return found


def mapping(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        refuse(value, what, "a mapping of names to values, or {}")
    return {text(name, f"{what}: a name"): item for name, item in value.items()}


def count(value: object, what: str) -> int:
    if not isinstance(value, Integral) or int(value) < 0:
        refuse(value, what, "a whole number")
    return int(value)


def fingerprints(value: object, what: str) -> dict[str, Any]:
    found = mapping(value, what)
    for name, fingerprint in found.items():
        if not (isinstance(fingerprint, int | float) and is_number(fingerprint)):
            text(fingerprint, f"{what}: the fingerprint '{name}'")
    return found
