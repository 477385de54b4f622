"""One row of any table, whose cells are found under any spelling of their headings."""

import ast
import json
import math
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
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

    @property
    def headings(self) -> str:
        """Return the headings as they are listed in a message."""
        return f"{', '.join(heading for heading, _ in self.cells):.200}"

    @cached_property
    def by_name(self) -> dict[str, list[Cell]]:
        """Return the cells, with their headings as the file spells them, under each `column_name`."""
        found: dict[str, list[Cell]] = {}
        for heading, value in self.cells:
            found.setdefault(column_name(heading), []).append(Cell(heading.strip(), value))
        return found

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.by_name)

    def without(self, names: frozenset[str]) -> "Row":
        if not names:
            return self
        return replace(self, cells=[cell for cell in self.cells if column_name(cell[0]) not in names])

    def find(self, column: Column) -> Cell | None:
        """Return the cell under the first of the names that the row has. `a.b` is also a field of `a`."""
        for name in _candidates(column, self.names):
            cells = self.by_name.get(column_name(name), [])
            if len(cells) > 1:
                raise self.file_error(f"{len(cells)} columns are named '{name}'. Rename all but one.")
            found = cells[0] if cells else self._find_field(name)
            if found:
                return Cell(name, found.value)
        return None

    def _find_field(self, dotted_name: str) -> Cell | None:
        outer, _, inner = dotted_name.partition(".")
        holder = self.find((outer,)) if inner else None
        if holder is None:
            return None
        fields = parse_literal(holder.value) if isinstance(holder.value, str) else holder.value
        return Row(self.place, list(fields.items())).find((inner,)) if isinstance(fields, dict) else None

    def find_all(self, column: Column) -> list[Cell]:
        """Return the cell under each of the names. Only the first is refused if its name stands twice."""
        cells: list[Cell] = []
        for name in _candidates(column, self.names):
            if cells and len(self.by_name.get(column_name(name), [])) > 1:
                continue
            cell = self.find((name,))
            if cell:
                cells.append(cell)
        return cells

    def require(self, column: Column, key: str | None = None, may_be_blank: bool = False) -> Cell:
        """Return the column's cell, or refuse the row. `key` is the one under `columns` that names it."""
        cell = self.find(column)
        if cell is None:
            cure = f"Name a column {either_of(column)}"
            if key:
                cure += f", or choose one with 'columns: {{{key}: NAME}}'"
            raise self.unusable(f"no '{column[0]}' among {self.headings}. {cure}.")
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

    def as_dict(self) -> dict[str, object]:
        return {heading.strip(): self.parsed(value) for heading, value in self.cells if heading.strip()}

    def parsed(self, value: object) -> object:
        """Read back a list or mapping that a CSV file holds as text."""
        return parse_literal(value) if self.delimiter and isinstance(value, str) else value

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
    names = tuple(map(column_name, headings))
    return all(_candidates(column, names) for column in columns)


@lru_cache(maxsize=1024)  # The rows of a table share their names.
def _candidates(column: Column, names: tuple[str, ...]) -> Column:
    """Return those of the column's names that a row with these `names` may have."""
    return tuple(
        name for name in column if column_name(name) in names or column_name(name.partition(".")[0]) in names
    )


def either_of(column: Column) -> str:
    return " or ".join(f"'{name}'" for name in column)


def is_blank(value: object) -> bool:
    if isinstance(value, list):
        return all(map(is_blank, value))
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def parse_literal(text: str) -> object:
    """Return the list or mapping that `text` spells as JSON, Python or NumPy prints it, or else the text."""
    if not text.lstrip().startswith(("[", "{")):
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
