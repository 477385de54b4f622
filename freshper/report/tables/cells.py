"""Turns frames into tables: numbers into text, and the blocks of each setting into one `Table`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from freshper.report.tables.markup import Section, Table

ABSENT = "–"


class Block(NamedTuple):
    """One section of a table. `frame` goes to the CSV file, and `cells` has each column that people read."""

    title: str
    details: str
    frame: pd.DataFrame
    cells: Mapping[str, Iterable[object]]


def table_of(caption: str, blocks: Sequence[Block], notes: Iterable[str]) -> Table | None:
    """Return the blocks as one table, or None if there are none. Empty notes are left out."""
    sections, records = [], []
    for title, details, frame, cells in blocks:
        rows = [[str(cell) for cell in row] for row in zip(*cells.values(), strict=True)]
        sections.append(Section(title, details, rows))
        for row in frame.to_numpy(object).tolist():
            records.append(dict(zip(frame.columns.tolist(), map(_for_csv, row), strict=True)))
    if not sections:
        return None
    return Table(caption, list(blocks[0].cells), sections, [note for note in notes if note], records)


def _for_csv(value: object) -> object:
    """Drop a number's last bits, which differ between machines, and write counts without a decimal point."""
    if not isinstance(value, float):
        return value
    if math.isnan(value):
        return None
    value = round(value, 8)
    return int(value) if value.is_integer() else value


def number(value: float | None, form: str) -> str:
    """Return a value in a format such as `+.3f`, with a true minus sign, or a dash if it is missing."""
    if value is None or math.isnan(value):
        return ABSENT
    sign = "+" if form.startswith("+") else ""
    return format(value, f"{sign}z{form.removeprefix('+')}").replace("-", "−")


def numbers(values: Iterable[float | None], form: str) -> list[str]:
    return [number(value, form) for value in values]


def interval(mean: float, margin: float, form: str) -> str:
    """Return `0.500±0.020`, or the mean alone if it has no interval."""
    if math.isnan(margin):
        return number(mean, form)
    return f"{number(mean, form)}±{number(margin, form.removeprefix('+'))}"


def intervals(frame: pd.DataFrame, column: str, form: str) -> list[str]:
    return [interval(*pair, form) for pair in zip(frame[column], frame[f"{column}_ci95"], strict=True)]


def ranges(frame: pd.DataFrame) -> list[str]:
    """Return each interval from the column `low` to `high`, or a dash if there is none."""
    ends = zip(numbers(frame.low, "+.3f"), numbers(frame.high, "+.3f"), strict=True)
    return [ABSENT if low == ABSENT else f"{low} to {high}" for low, high in ends]


def form_for(values: Iterable[float]) -> str:
    """Return the format that gives the largest of some values about four digits."""
    largest = max((abs(value) for value in values if not math.isnan(value)), default=0)
    return f".{sum(largest < limit for limit in (10, 100, 1000))}f"


def span(counts: Iterable[int]) -> str:
    """Return `5`, or `3 to 5`."""
    ordered = sorted(set(counts))
    return f"{ordered[0]} to {ordered[-1]}" if len(ordered) > 1 else str(ordered[0])


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,.0f} {noun}s"


def listed(texts: Iterable[str], separator: str = ", ") -> str:
    """Join the distinct texts that are not empty."""
    return separator.join(text for text in dict.fromkeys(texts) if text)
