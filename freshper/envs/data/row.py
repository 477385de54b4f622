"""One row of any table, with its place for messages."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from freshper.errors import UserError

Column = tuple[str, ...]
"""The names that a column may have, the preferred one first."""


@dataclass(frozen=True)
class Row:
    place: str
    cells: Sequence[tuple[str, object]]
    delimiter: str | None = None
    """That of a CSV or TSV file. It hints at how the spreadsheet wrote its numbers."""

    def find(self, column: Column) -> tuple[str, object] | None:
        """The column's name and value, if the row has it."""
        for name in column:
            values = [value for heading, value in self.cells if plain(heading) == name]
            if len(values) > 1:
                raise self.fault(f"{len(values)} columns are named '{name}'. Rename all but one.")
            if values:
                return name, values[0]
        return None

    def require(self, column: Column) -> tuple[str, object]:
        found = self.find(column)
        if found is None:
            headings = ", ".join(heading for heading, _ in self.cells)
            raise self.fault(f"no '{column[0]}' among {headings:.200}. Name a column {listed(column)}.")
        if is_blank(found[1]):
            raise self.fault(f"'{found[0]}' is empty. Fill it in, or delete the row.")
        return found

    def text(self, name: str, value: object) -> str:
        if isinstance(value, bytes | list | dict):
            raise self.fault(f"'{name}' holds a {type(value).__name__}. Give it as text or a number.")
        if isinstance(value, float) and math.isinf(value):
            raise self.fault(f"'{name}' is infinite. Give a finite number, or text.")
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        text = str(value).strip().replace("\r\n", "\n")
        if re.search("[\ud800-\udfff]", text):
            raise self.fault(f"'{name}' has bytes that are not UTF-8. Save the file as UTF-8.")
        return text

    def fault(self, message: str) -> UserError:
        return UserError(f"{self.place}: {message}")


def is_blank(value: object) -> bool:
    if isinstance(value, list):
        return all(map(is_blank, value))
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def has_all(columns: Iterable[Column], headings: Iterable[str]) -> bool:
    names = set(map(plain, headings))
    return all(names.intersection(column) for column in columns)


@lru_cache(maxsize=1024)
def plain(heading: str) -> str:
    """`Golden Answers`, `goldenAnswers` and `golden-answers` are all `golden_answers`."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower()))


def listed(column: Column) -> str:
    return " or ".join(f"'{name}'" for name in column)
