"""Numbers as tables and figures print them."""

from collections.abc import Iterable, Mapping, Sequence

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


def percent(gain: float | None) -> str:
    return ABSENT if gain is None else f"{number(100 * gain, 0, '+')}%"


def rounded(value: float | None) -> float | None:
    """Without the last bits, which differ between machines, and without the sign of −0."""
    return None if value is None else round(value, 8) + 0.0


def estimate_columns(
    values: Mapping[str, Estimate], names: Iterable[str], prefix: str = ""
) -> dict[str, object]:
    """For a CSV file: each named value, and half the width of its interval."""
    cells: dict[str, object] = {}
    for name in names:
        value = values.get(name)
        cells[f"{prefix}{name}"] = value and rounded(value.mean)
        cells[f"{prefix}{name}_ci95"] = value and rounded(value.margin)
    return cells


def span(counts: Iterable[int]) -> str:
    """`5`, or `3 to 5`."""
    ordered = sorted(counts)
    return " to ".join(map(str, dict.fromkeys(ordered[:1] + ordered[-1:])))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
