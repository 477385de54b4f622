"""Turns frames into tables. To add a column to a table, add a line to its `Columns`."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import pandas as pd

from freshper.report.tables.markup import Section, Table
from freshper.results.rows import Row

ABSENT = "–"
Column = str | Callable[[Row], str]
Columns = Mapping[str, Column]
"""What stands under each heading: a function of the row, or a column of the frame as `cell` takes it."""


class Block(NamedTuple):
    """The frame behind one section of a table."""

    title: str
    details: str
    frame: pd.DataFrame
    form: str = ".3f"  # of the numbers whose column names no format
    csv: pd.DataFrame | None = None  # goes to the CSV file instead of `frame`


def table_of(caption: str, columns: Columns, blocks: Iterable[Block], notes: Iterable[str]) -> Table:
    """Return the blocks that have rows as one table. Empty and repeated notes are left out."""
    sections, records = [], []
    for title, details, frame, form, csv in blocks:
        if frame.empty:
            continue
        rows = []
        for row in _rows(frame):
            rows.append([one(row) if callable(one) else cell(row, one, form) for one in columns.values()])
        sections.append(Section(title, details, rows))
        for row in _rows(frame if csv is None else csv):
            records.append({column: _for_csv(value) for column, value in row.items()})
    return Table(caption, list(columns), sections, [note for note in dict.fromkeys(notes) if note], records)


def _rows(frame: pd.DataFrame) -> list[Row]:
    names = frame.columns.tolist()
    return [dict(zip(names, row, strict=True)) for row in frame.to_numpy(object).tolist()]


def cell(row: Row, column: str, usual_form: str = ".3f") -> str:
    """Return a row's value in a column such as `final`, `gain +` or `episodes ,.0f`, which names its format.

    A number comes with its margin if the row has `final_ci95`. `+` is the usual format with a sign.
    """
    name, _, form = column.partition(" ")
    if isinstance(row.get(name), str):
        return row[name] or ABSENT
    if form in ("", "+"):
        form += usual_form
    return interval(row.get(name), row.get(f"{name}_ci95", math.nan), form)


def seeds_cell(row: Row) -> str:
    """Return `5`, or `3/5` while some runs are unfinished."""
    return listed(map(str, (row["seeds"], row["planned_seeds"])), "/")


def range_cell(row: Row) -> str:
    return ABSENT if pd.isna(row["low"]) else f"{cell(row, 'low +')} to {cell(row, 'high +')}"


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


def interval(mean: float | None, margin: float, form: str) -> str:
    """Return `0.500±0.020`, or the mean alone if it has no interval."""
    if math.isnan(margin):
        return number(mean, form)
    return f"{number(mean, form)}±{number(margin, form.removeprefix('+'))}"


def form_for(values: Iterable[float]) -> str:
    """Return the format that gives the largest of some values about four digits."""
    largest = max((abs(value) for value in values if not math.isnan(value)), default=0)
    return f".{sum(largest < limit for limit in (10, 100, 1000))}f"


def span(counts: Iterable[int]) -> str:
    """Return `5`, or `3 to 5`."""
    ordered = sorted(counts)
    return listed(map(str, (ordered[0], ordered[-1])), " to ")


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,.0f} {noun}s"


def listed(texts: Iterable[str], separator: str = ", ") -> str:
    """Join the distinct texts that are not empty."""
    return separator.join(text for text in dict.fromkeys(texts) if text)
