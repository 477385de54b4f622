"""Swept values as tables and figures order and spell them."""

import math
import re

from freshper.swept import short_key

Values = dict[str, str]
# Names whose order is not the alphabet's: from the plainest up.
_NAMES_IN_ORDER = ("reinforce", "grpo", "ppo", "reward", "advantage", "td", "adaptive", "fixed", "naive")


def value_order(value: str) -> tuple[int, float, str]:
    """Numbers by size, then names."""
    if re.fullmatch(r"-?\d+(\.\d+)?(e[-+]\d+)?", value):
        return 0, float(value), value
    return 1, _NAMES_IN_ORDER.index(value) if value in _NAMES_IN_ORDER else math.inf, value


def shown(value: str) -> str:
    return re.sub(r"^(-?\d+)\.0$", r"\1", " ".join(value.split()))


def spelled(values: Values) -> str:
    return ", ".join(f"{short_key(key)}={shown(value)}" for key, value in values.items())


def with_values(name: str, values: Values) -> str:
    return f"{name} ({spelled(values)})" if values else name
