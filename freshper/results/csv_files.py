"""CSV files that a spreadsheet opens safely, and that still read after it has saved them again."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from freshper.errors import UserError
from freshper.io import write_text

REBUILD = "Restore the file, or rebuild it from the study's runs with `freshper report`."
# A spreadsheet runs text that starts like a formula, unless an apostrophe comes first.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+([eE][-+]?\d+)?")


def write_csv(path: Path, rows: Sequence[Mapping[str, object]], first_columns: Iterable[str] = ()) -> None:
    columns = dict.fromkeys([*first_columns, *(column for row in rows for column in row)])
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_guarded, columns))
    for row in rows:
        writer.writerow(_guarded(row.get(column)) for column in columns)
    write_text(path, text.getvalue())


def _guarded(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def read_csv(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the place of each row, and its cells that are not empty.

    pandas would pad a row that has lost a cell, and so shift its values into other columns.
    """
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            delimiter = csv.Sniffer().sniff(file.readline(), ",;\t").delimiter
            file.seek(0)
            header, *rows = csv.reader(file, delimiter=delimiter, strict=True)
    except (OSError, EOFError, UnicodeError, csv.Error, zlib.error) as error:
        raise UserError(f"cannot read {path}: {error}. {REBUILD}") from None
    header = [column.removeprefix("'") for column in header]
    for number, cells in enumerate(rows, start=2):
        if not any(cells):
            continue
        place = f"{path}, row {number}"
        if len(cells) != len(header):
            raise UserError(f"{place}: {len(cells)} cells under {len(header)} column names. {REBUILD}")
        if delimiter == ";":
            cells = [cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell for cell in cells]
        yield place, {name: cell.removeprefix("'") for name, cell in zip(header, cells, strict=True) if cell}


def compressed(path: Path) -> Path:
    return path.with_suffix(".csv.gz")


def compress_csv(path: Path) -> None:
    """Replace a file by its gzipped copy. The same rows give the same bytes, so git sees no change."""
    compressed(path).write_bytes(gzip.compress(path.read_bytes(), mtime=0))
    path.unlink()
