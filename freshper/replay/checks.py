"""Checks the buffer's arguments and brings them to one form, before anything is changed."""

import math
from collections.abc import Iterable, Mapping, Set
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from freshper.errors import UserError

Numbers = ArrayLike | Iterable[Any]

_NUMBER = (int, float, Real)  # the abstract class alone is slow to check


def least(values: np.ndarray) -> Any:
    """Return `values.min()`, which itself takes four times as long on a batch."""
    return values[values.argmin()]


def greatest(values: np.ndarray) -> Any:
    return values[values.argmax()]


def whole_number(name: str, value: object, least: int) -> int:
    if not (isinstance(value, _NUMBER) and least <= float(value) <= 2**53 and float(value).is_integer()):
        raise UserError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(float(value))


def non_negative(name: str, value: object) -> float:
    if not (isinstance(value, _NUMBER) and 0 <= float(value) < math.inf):
        raise UserError(f"{name} must be a finite number, 0 or more, not {value!r}.")
    return float(value)


def time_constant(tau: object) -> float:
    if tau is None:
        return math.inf
    if not (isinstance(tau, Real) and float(tau) > 0):
        raise UserError(f"tau must be a number above 0, or None for no decay, not {tau!r}.")
    return float(tau)


def priorities(values: Numbers, count: int) -> np.ndarray:
    values = _for_numpy(values)
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"priorities must be a flat sequence of numbers: {error}") from None
    if array.shape != (count,):
        raise UserError(f"give one priority per entry: expected shape ({count},), got {array.shape}.")
    if count and not (least(array) >= 0 and greatest(array) < math.inf):
        first = (np.isfinite(array) & (array >= 0)).argmin()
        raise UserError(f"priorities[{first}] is {array[first]}; a priority must be finite and 0 or more.")
    return array


def issued_ids(values: Numbers, next_id: int) -> np.ndarray:
    array = np.asarray(_for_numpy(values))
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise UserError("ids must be a flat sequence of integers, as add() and sample() return them.")
    if array.size and not (least(array) >= 0 and greatest(array) < next_id):
        unknown = array[(array < 0) | (array >= next_id)]
        raise UserError(f"this buffer never issued id {unknown[0]}; pass ids from its add() or sample().")
    return array.astype(np.int64, copy=False)


def _for_numpy(values: Any) -> Any:
    """Make a list of what NumPy refuses: a generator, or a tensor in bfloat16, on a GPU or with gradients."""
    if isinstance(values, np.ndarray):
        return values
    if hasattr(values, "tolist"):
        return values.tolist()
    if isinstance(values, Iterable) and not isinstance(values, str | bytes | Set | Mapping):
        return [value.tolist() if hasattr(value, "tolist") else value for value in values]
    return values
