"""Numbers as tables and figures print them."""

from collections.abc import Sequence

from freshper.report.statistics import Estimate

ABSENT = "–"


def places_for(values: Sequence[Estimate]) -> int:
    """Decimal places that give the largest value about four digits."""
    largest = max((abs(value.mean) for value in values), default=0)
    return sum(largest < limit for limit in (10, 100, 1000))


def interval(value: Estimate | None, places: int, sign: str = "") -> str:
    if value is None:
        return ABSENT
    return number(value.mean, places, sign) + ("" if value.margin is None else f"±{value.margin:.{places}f}")


def number(value: float, places: int, sign: str = "") -> str:
    return f"{value:{sign}z.{places}f}".replace("-", "−")
