"""One row of any table, with its place for messages."""

import ast
import json
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from warnings import catch_warnings, simplefilter

from freshper.errors import UserError

MAX_NESTING = 32

Column = tuple[str, ...]
"""The names that a column may have, the preferred one first."""


class UnusableRow(UserError):
    """A fault of one row, which `skip_unusable` may pass over."""


@dataclass(frozen=True)
class Row:
    place: str
    cells: Sequence[tuple[str, object]]
    delimiter: str | None = None
    """That of a CSV or TSV file. It hints at how the spreadsheet wrote its numbers."""

    @property
    def headings(self) -> str:
        return f"{', '.join(heading for heading, _ in self.cells):.200}"

    @cached_property
    def _by_name(self) -> dict[str, list[object]]:
        found: dict[str, list[object]] = {}
        for heading, value in self.cells:
            found.setdefault(plain(heading), []).append(value)
        return found

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The headings, as `plain` spells them."""
        return tuple(self._by_name)

    def cell(self, name: str) -> tuple[str, object]:
        """The heading, as the file spells it, and the value of one of `names`."""
        return next((heading.strip(), value) for heading, value in self.cells if plain(heading) == name)

    def without(self, names: frozenset[str]) -> "Row":
        if not names:
            return self
        return replace(self, cells=[cell for cell in self.cells if plain(cell[0]) not in names])

    def find(self, column: Column) -> tuple[str, object] | None:
        """The column's name and value, if the row has it. `a.b` is also the field `b` of the column `a`."""
        for name in _candidates(column, self.names):
            values = self._by_name.get(plain(name), [])
            if len(values) > 1:
                raise self.refusal(f"{len(values)} columns are named '{name}'. Rename all but one.")
            if values:
                return name, values[0]
            outer, _, inner = name.partition(".")
            if inner and (holder := self.find((outer,))):
                fields = written_value(holder[1]) if isinstance(holder[1], str) else holder[1]
                if isinstance(fields, dict) and (found := Row(self.place, [*fields.items()]).find((inner,))):
                    return name, found[1]
        return None

    def find_all(self, column: Column) -> list[tuple[str, object]]:
        """Less any name that comes twice, after the first."""
        first = self.find(column)
        candidates = _candidates(column, self.names)
        later = candidates[candidates.index(first[0]) + 1 :] if first else ()
        others = (self.find((name,)) for name in later if len(self._by_name.get(plain(name), [])) < 2)
        return [found for found in (first, *others) if found]

    def require(
        self, column: Column, key: str | None = None, may_be_blank: bool = False
    ) -> tuple[str, object]:
        """`key` is the one under `columns` that would name it."""
        found = self.find(column)
        if found is None:
            choose = f", or choose one with 'columns: {{{key}: NAME}}'" if key else ""
            raise self.fault(
                f"no '{column[0]}' among {self.headings}. Name a column {listed(column)}{choose}."
            )
        if is_blank(found[1]) and not may_be_blank:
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
            raise self.refusal(f"'{name}' has bytes that are not UTF-8. Save the file as UTF-8.")
        return text

    def whole(self) -> dict[str, object]:
        """Every cell by its heading."""
        return {heading.strip(): self.restored(value) for heading, value in self.cells if heading.strip()}

    def restored(self, value: object) -> object:
        """In a CSV file a mapping or a list is text, which is read back."""
        return written_value(value) if self.delimiter and isinstance(value, str) else value

    def fault(self, message: str) -> UnusableRow:
        return UnusableRow(f"{self.place}: {message}")

    def refusal(self, message: str) -> UserError:
        """Where the other rows may be misread too, so that skipping this one would cure nothing."""
        return UserError(f"{self.place}: {message}")


def written_value(text: str) -> object:
    """The list or mapping that `text` spells as JSON, Python or NumPy prints it, or else the text."""
    if not text.lstrip().startswith(("[", "{")):
        return text
    value: object = text
    try:
        value = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), catch_warnings():
            simplefilter("error")  # Python only warns of a bad escape.
            commas = re.sub(r"\}\s*\n\s*\{", "}, {", text.strip())  # NumPy leaves them out.
            value = json.loads(json.dumps(ast.literal_eval(commas)))
    return text if nests_too_deep(value) else value


def nests_too_deep(value: object, room: int = MAX_NESTING) -> bool:
    if not isinstance(value, list | dict):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return room == 0 or any(nests_too_deep(item, room - 1) for item in inner)


def is_blank(value: object) -> bool:
    if isinstance(value, list):
        return all(map(is_blank, value))
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def has_all(columns: Iterable[Column], headings: Iterable[str]) -> bool:
    names = tuple(map(plain, headings))
    return all(_candidates(column, names) for column in columns)


@lru_cache(maxsize=1024)  # the rows of a table share their names
def _candidates(column: Column, names: tuple[str, ...]) -> Column:
    """Those of the column's names that a row with these `names` may have."""
    return tuple(name for name in column if plain(name) in names or plain(name.partition(".")[0]) in names)


@lru_cache(maxsize=1024)
def plain(heading: str) -> str:
    """`Golden Answers`, `goldenAnswers` and `golden-answers` are all `golden_answers`."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower()))


def listed(column: Column) -> str:
    return " or ".join(f"'{name}'" for name in column)
