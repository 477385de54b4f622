"""The rows of a JSONL, JSON, CSV, TSV, Parquet or Arrow file, which may be gzipped or in a tar."""

import codecs
import csv
import gzip
import io
import json
import re
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, cast

from freshper.data.row import MAX_NESTING, Column, Row, has_all, is_blank, listed, nests_too_deep
from freshper.errors import UserError

MAX_ROW_LENGTH = 1_000_000
MAX_JSON_LENGTH = 200_000_000
HEADER_SEARCH_LINES = 50
_TOO_DEEP = f"over the limit of {MAX_NESTING} levels of nesting. Flatten it."

Reader = Callable[[IO[bytes], str, Sequence[Column]], Iterator[Row]]


def rows(path: Path, required: Sequence[Column], name: str | None = None) -> Iterator[Row]:
    """Every row that is not blank. `required` tells the header from a title; `name` is for messages."""
    name, empty = name or str(path), True
    try:
        for file, stream in _unpacked(path):
            reader = _reader(file) or _reader(path)
            if reader is None:
                raise UserError(f"{name}: unknown kind of file. Save it as one of {', '.join(READERS)}.")
            for row in reader(stream, name, required):
                if any(nests_too_deep(value) for _, value in row.cells):
                    raise row.fault(_TOO_DEEP)
                if not all(is_blank(value) for _, value in row.cells):
                    empty = False
                    yield row
    except (OSError, EOFError, UnicodeError, zlib.error, tarfile.TarError) as error:
        raise UserError(f"{name}: cannot be read: {error}. Check the file, or fetch it again.") from None
    if empty:
        raise UserError(f"{name}: has no rows. Add at least one.")


def is_table(path: Path) -> bool:
    return _reader(path) is not None


def _reader(path: Path) -> Reader | None:
    return READERS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def _unpacked(path: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    """Judged by content, since wiki-18.jsonl.gz is a gzipped tar despite its name."""
    with path.open("rb") as file:
        stream = cast(IO[bytes], gzip.open(file) if file.peek(2).startswith(b"\x1f\x8b") else file)  # noqa: SIM115
        if stream.read(265)[257:] not in (tarfile.POSIX_MAGIC, tarfile.GNU_MAGIC):
            yield path, _rewound(stream)
            return
        with tarfile.open(fileobj=_rewound(stream), mode="r:") as archive:
            for member in archive:
                if not Path(member.name).name.startswith(".") and (content := archive.extractfile(member)):
                    yield Path(member.name), content


def _rewound(stream: IO[bytes]) -> IO[bytes]:
    stream.seek(0)
    return stream


def _decoded(stream: IO[bytes]) -> io.TextIOWrapper:
    """Bad bytes are kept as surrogates, so that `Row.text` can name their row."""
    encoding = json.detect_encoding(stream.read(4))
    return io.TextIOWrapper(_rewound(stream), encoding, "surrogateescape")


def _lines(stream: IO[bytes], name: str) -> Iterator[str]:
    with _decoded(stream) as text:
        for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_LENGTH + 1), ""), 1):
            if len(line) > MAX_ROW_LENGTH:
                raise UserError(
                    f"{name}, line {number}: over the limit of {MAX_ROW_LENGTH:,} characters. "
                    "Put one row on each line, and images in files of their own."
                )
            yield line.removeprefix("\ufeff")


def _json_lines(stream: IO[bytes], name: str, required: Sequence[Column]) -> Iterator[Row]:
    if stream.read(64).lstrip(codecs.BOM_UTF8 + b" \t\r\n").startswith(b"["):
        yield from _json(_rewound(stream), name, required)
        return
    for number, line in enumerate(_lines(_rewound(stream), name), 1):
        for value in _json_values(line, name, number):
            yield from _records(value, f"{name}, line {number}", required)


def _json(stream: IO[bytes], name: str, required: Sequence[Column]) -> Iterator[Row]:
    with _decoded(stream) as file:
        text = file.read(MAX_JSON_LENGTH + 1)
    if len(text) > MAX_JSON_LENGTH:
        raise UserError(f"{name}: over the limit of {MAX_JSON_LENGTH:,} characters. Save it as .jsonl.")
    values = list(_json_values(text, name, 1))
    yield from _records(values[0] if len(values) == 1 else values, name, required)


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError("an object has one key twice")
    return record


def _integer(digits: str) -> int | str:
    """Text, where Python would not print the number back as it was written."""
    return digits if len(digits) > 640 or digits == "-0" else int(digits)


_DECODER = json.JSONDecoder(object_pairs_hook=_unique, parse_int=_integer, strict=False)
_VALUE_START = re.compile(r"[^\s,]")


def _json_values(text: str, name: str, first_line: int) -> Iterator[object]:
    end = 0
    while start := _VALUE_START.search(text, end):
        try:
            value, end = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            position = min(getattr(error, "pos", start.start()), len(text.rstrip()))
            line = first_line + text.count("\n", 0, position)
            raise UserError(
                f"{name}, line {line}: not valid JSON ({getattr(error, 'msg', error)}). Mend it: "
                "a .jsonl file has one whole object on each line, and a .json file has a list of them."
            ) from None
        yield value


def _records(value: object, place: str, required: Sequence[Column], depth: int = 0) -> Iterator[Row]:
    if depth > MAX_NESTING:
        raise UserError(f"{place:.200}: {_TOO_DEEP}")
    if isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from _records(item, f"{place}, row {number}", required, depth + 1)
    elif not isinstance(value, dict):
        raise UserError(f"{place}: expected an object with named fields, not {value!r:.60}. Mend the row.")
    elif not has_all(required[:1], value) and len(tables := list(filter(_is_records, value.values()))) == 1:
        yield from _records(tables[0], place, required, depth + 1)  # A wrapper such as {"data": [...]}.
    else:
        yield Row(place, list(value.items()))


def _is_records(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict) and "role" not in value[0]


def _delimited(stream: IO[bytes], name: str, required: Sequence[Column]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_LENGTH))
    lines = _lines(stream, name)
    opening = list(islice(lines, HEADER_SEARCH_LINES))
    above, delimiter = _find_header(opening, name, required)
    reader = csv.reader(
        chain(opening[above:], lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line = above + 1
    try:
        header = next(reader)
        width = max(index for index, heading in enumerate(header, 1) if heading.strip())
        line = above + reader.line_num + 1
        for cells in reader:
            padded = cells + [""] * (width - len(cells))
            row = Row(f"{name}, line {line}", list(zip(header[:width], padded, strict=False)), delimiter)
            if not is_blank(cells[width:]):
                raise row.fault(
                    f"{len(cells)} cells under {width} headings. Quote any cell that holds {delimiter!r}."
                )
            if cells != header:  # Files joined end to end repeat it.
                yield row
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{name}, line {line}: {error}. Close each quoted cell, and double the quotes inside it."
        ) from None


def _find_header(lines: Sequence[str], name: str, required: Sequence[Column]) -> tuple[int, str]:
    """How many lines stand above the header, and the delimiter."""
    for above, line in enumerate(lines):
        splits = {delimiter: next(csv.reader([line], delimiter=delimiter)) for delimiter in ",;\t|"}
        if fitting := [delimiter for delimiter, cells in splits.items() if has_all(required, cells)]:
            return above, max(fitting, key=lambda delimiter: len(splits[delimiter]))
    wanted = ", and one named ".join(map(listed, required))
    raise UserError(
        f"{name}: no header in its first lines. It needs a column named {wanted}, or the key 'columns'."
    )


def _parquet(stream: IO[bytes], name: str, required: Sequence[Column]) -> Iterator[Row]:
    from pyarrow import ArrowException, parquet

    try:
        yield from _batch_rows(parquet.ParquetFile(stream).iter_batches(256, use_threads=False), name)
    except ArrowException as error:
        raise UserError(f"{name}: not a whole Parquet file ({error}). Save or fetch it again.") from None


def _arrow(stream: IO[bytes], name: str, required: Sequence[Column]) -> Iterator[Row]:
    """As `datasets` saves it."""
    from pyarrow import ArrowException, ipc

    try:
        yield from _batch_rows(ipc.open_stream(stream), name)
    except ArrowException as error:
        raise UserError(f"{name}: not a whole Arrow stream ({error}). Save or fetch it again.") from None


def _batch_rows(batches: Iterable[Any], name: str) -> Iterator[Row]:
    for number, record in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1):
        yield Row(f"{name}, row {number}", list(record.items()))


READERS: dict[str, Reader] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".csv": _delimited,
    ".tsv": _delimited,
    ".txt": _delimited,
    ".parquet": _parquet,
    ".arrow": _arrow,
}
