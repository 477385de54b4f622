"""Times and amounts of memory, as SLURM's users write them."""

import re
from typing import Any

_NUMBER = r"(\d+\.?\d*)\s*"
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_GIGABYTES = {"m": 1e-3, "g": 1, "t": 1e3}
_LONGEST_HOURS = 3599  # YAML 1.1 turns 1:00:00 into 3600


def hours(typed: Any) -> Any:
    span = _span(typed)
    return typed if span is None else span / 3600


def plausible_hours(value: float) -> float:
    if value > _LONGEST_HOURS:
        raise ValueError(
            f"{value:g} hours are over the limit of {_LONGEST_HOURS}. If you wrote a time such as 24:00:00, "
            "Snakemake has turned it into seconds: put it in quotes."
        )
    return value


def seconds(typed: Any) -> Any:
    span = _span(typed)
    return typed if span is None else round(span)


def gigabytes(typed: Any) -> Any:
    if isinstance(typed, str) and (size := re.fullmatch(_NUMBER + "([mgt])(?:i?b)?", typed.strip().lower())):
        return float(size[1]) * _GIGABYTES[size[2]]
    return typed


def _span(typed: Any) -> float | None:
    """In seconds, if it is written with its units."""
    text = typed.strip().lower() if isinstance(typed, str) else ""
    if span := re.fullmatch(_NUMBER + f"({'|'.join(_SECONDS)})", text):
        return float(span[1]) * _SECONDS[span[2]]
    if clock := re.fullmatch(r"(?:(\d+)-|(?=\d+:\d+:))(\d+)(?::([0-5]?\d))?(?::([0-5]?\d))?", text):
        return sum(int(part or 0) * _SECONDS[unit] for part, unit in zip(clock.groups(), "dhms", strict=True))
    if re.fullmatch(r"\d+:\d+", text):
        raise ValueError(f"'{text}' could be hours or minutes. Write {text}:00 or 0:{text}.")
    if ":" in text:
        raise ValueError(f"'{text}' is not a time. Write it as 24:00:00, 1-12:00:00 or 90m.")
    return None
