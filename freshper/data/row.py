"""One row of any table, whose cells are found under any spelling of their headings."""

import ast
import json
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from freshper.checks import SURROGATE
from freshper.errors import UserError

MAX_NESTING = 32

Column = tuple[str, ...]
"""The names that a column may have, the preferred one first."""


class UnusableRow(UserError):
    """A fault of one row, which `skip_unusable` may pass over."""


class Cell(NamedTuple):
    name: str
    value: object


@dataclass(frozen=True)
class Row:
    place: str
    """The file and line, for messages."""
    cells: Sequence[tuple[str, object]]
    delimiter: str | None = None
    """The delimiter of a CSV or TSV file. It hints at how the spreadsheet wrote its numbers."""

    @cached_property
    def by_name(self) -> dict[str, list[object]]:
        """Return the values under each `column_name`."""
        found: dict[str, list[object]] = {}
        for heading, value in self.cells:
            found.setdefault(column_name(heading), []).append(value)
        return found

    def find(self, *names: str) -> Cell | None:
        return next(self.find_all(*names), None)

    def find_all(self, *names: str) -> Iterator[Cell]:
        """Yield the cell under each of the names that the row has. `a.b` is also the field `b` of `a`."""
        for name in names:
            values = self.by_name.get(column_name(name), [])
            if len(values) > 1:
                raise self.file_error(f"{len(values)} columns are named '{name}'. Rename all but one.")
            if values:
                yield Cell(name, values[0])
            elif "." in name:
                outer, _, inner = name.partition(".")
                holder = self.find(outer)
                fields = parse_literal(holder.value) if holder else None
                if isinstance(fields, dict):
                    for field in Row(self.place, list(fields.items())).find_all(inner):
                        yield Cell(name, field.value)

    def require(self, column: Column, cure: str, may_be_blank: bool = False) -> Cell:
        """Return the column's cell, or refuse the row. `cure` says what to do if there is no such column."""
        cell = self.find(*column)
        if cell is None:
            headings = ", ".join(heading for heading, _ in self.cells)
            raise self.unusable(f"no '{column[0]}' among {headings:.200}. {cure}")
        if is_blank(cell.value) and not may_be_blank:
            raise self.unusable(f"'{cell.name}' is empty. Fill it in, or delete the row.")
        return cell

    def text(self, name: str, value: object) -> str:
        """Return a value of the column `name` as text, or refuse the row."""
        if isinstance(value, bytes | list | dict):
            raise self.unusable(f"'{name}' holds a {type(value).__name__}. Give it as text or a number.")
        if isinstance(value, float) and math.isinf(value):
            raise self.unusable(f"'{name}' is infinite. Give a finite number, or text.")
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        text = str(value).strip().replace("\r\n", "\n")
        if SURROGATE.search(text):
            raise self.file_error(f"'{name}' has bytes that are not UTF-8. Save the file as UTF-8.")
        return text

    def parsed(self, value: object) -> object:
        """Read back a list or mapping that a CSV file holds as text."""
        return parse_literal(value) if self.delimiter else value

    def unusable(self, message: str) -> UnusableRow:
        return UnusableRow(f"{self.place}: {message}")

    def file_error(self, message: str) -> UserError:
        """Return an error that skipping this row would not cure, since the others may be misread too."""
        return UserError(f"{self.place}: {message}")


@lru_cache(maxsize=1024)
def column_name(heading: str) -> str:
    """Return `golden_answers` for any of `Golden Answers`, `goldenAnswers` and `golden-answers`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)
    return "_".join(re.findall(r"[^\W_]+", spaced.lower()))


def has_columns(headings: Iterable[str], columns: Iterable[Column]) -> bool:
    found = set(map(column_name, headings))
    return all(
        any(column_name(name) in found or column_name(name.partition(".")[0]) in found for name in column)
        for column in columns
    )


def is_blank(value: object) -> bool:
    if isinstance(value, list):
        return all(map(is_blank, value))
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def parse_literal(text: object) -> object:
    """Return the list or mapping that `text` spells as JSON, Python or NumPy prints it, or else the text."""
    if not isinstance(text, str) or not text.lstrip().startswith(("[", "{")):
        return text
    try:
        value = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        with_commas = re.sub(r"\}\s*\n\s*\{", "}, {", text.strip())  # NumPy leaves them out.
        try:
            with warnings.catch_warnings(action="error"):  # Python only warns of a bad escape.
                value = json.loads(json.dumps(ast.literal_eval(with_commas)))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return text
    return text if nests_too_deep(value) else value


def nests_too_deep(value: object, levels_left: int = MAX_NESTING) -> bool:
    if not isinstance(value, list | dict):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return levels_left == 0 or any(nests_too_deep(item, levels_left - 1) for item in inner)
