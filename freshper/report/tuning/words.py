"""How the table and the figure name an arm and a value."""

import re

from freshper.tuning.records import SearchRecord


def arm_name(search: SearchRecord) -> str:
    return f"{search.title}, {len(search.trials)} trials" if search.is_larger else search.title


def as_number(text: str) -> float | None:
    return float(text) if re.fullmatch(r"-?(\d+\.?\d*(e[-+]\d+)?|Infinity)", text) else None


def short(text: str) -> str:
    if (value := as_number(text)) is None:
        return text
    if 0 < abs(value) < 0.01:
        return re.sub(r"\.?0*e-0?", "e-", f"{value:e}")
    return f"{value:.7g}".replace("inf", "∞")
