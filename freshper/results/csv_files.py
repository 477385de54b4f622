"""CSV that a spreadsheet opens safely and that reads back exactly."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from freshper.errors import UserError, check_format
from freshper.io import write_text
from freshper.results.records import FORMAT, R, parse

REBUILD = "Restore the file, or rebuild it from the study's runs with `freshper report`."

# A spreadsheet runs text that starts like a formula, unless an apostrophe comes first.
_GUARDED = ("=", "+", "-", "@", "\t", "\r", "'")


def write_csv(path: Path, rows: Sequence[Mapping[str, object]], first_columns: Iterable[str] = ()) -> None:
    columns = dict.fromkeys([*first_columns, *(column for row in rows for column in row)])
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_guarded, columns))
    writer.writerows([_guarded(row.get(column)) for column in columns] for row in rows)
    write_text(path, text.getvalue())


def compressed(path: Path) -> Path:
    return path.with_suffix(".csv.gz")


def compress_csv(path: Path) -> None:
    """The same rows give the same bytes, so that git sees no change."""
    compressed(path).write_bytes(gzip.compress(path.read_bytes(), mtime=0))
    path.unlink()


def read_csv(path: Path, kind: type[R]) -> list[R]:
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            rows = list(csv.reader(file, strict=True))
    except (OSError, EOFError, UnicodeError, csv.Error, zlib.error) as error:
        raise UserError(f"cannot read {path}: {error}. {REBUILD}") from None
    records = []
    for number, cells in enumerate(rows[1:], start=2):
        place = f"{path}, row {number}"
        if not cells:
            continue
        if len(cells) != len(rows[0]):
            raise UserError(f"{place}: {len(cells)} cells under {len(rows[0])} column names. {REBUILD}")
        values = {
            column.removeprefix("'"): cell.removeprefix("'")
            for column, cell in zip(rows[0], cells, strict=True)
            if cell
        }
        check_format(place, values.get("format"), FORMAT, REBUILD)
        records.append(parse(kind, values, place, REBUILD, keys={}))
    return records


def _guarded(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_GUARDED) else cell
