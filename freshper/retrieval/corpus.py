"""Passages by row number. They are copied into the cache once, and read from there by offset."""

import json
import mmap
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from freshper import checks
from freshper.data.cache import cached, digest, stamp
from freshper.data.hub import fetch_file, repository_key
from freshper.data.row import is_blank
from freshper.data.sources import Generated
from freshper.data.tables import read_rows
from freshper.retrieval.rules import CorpusSource, HubFile

TEXT_COLUMN = ("contents", "text")
MAX_PASSAGE_LENGTH = 50_000


@dataclass(frozen=True)
class Passage:
    id: str
    contents: str


def check_passage(passage: Passage, origin: str) -> Passage:
    checks.text(passage.contents, f"{origin}: the contents of passage {passage.id!r:.60}")
    if not isinstance(passage.id, str | int):
        checks.refuse(passage.id, f"{origin}: a passage's id", "a string")
    return passage


class Corpus:
    def __init__(self, source: CorpusSource) -> None:
        passages: Iterable[Passage]
        key: object
        if isinstance(source, Generated):
            key = passages = [check_passage(one, source.generator) for one in source.generate(Passage)]
        elif isinstance(source, HubFile):
            key = repository_key(source.hub), source.file, source.first
            passages = islice(_read_passages(source), source.first)
        else:
            key, passages = stamp(source), _read_passages(source)
        folder = cached("corpus", key, partial(_write_passages, passages))
        self.fingerprint = digest(folder / "passages.jsonl")
        self._offsets = np.load(folder / "offsets.npy", mmap_mode="r")
        with (folder / "passages.jsonl").open("rb") as file:
            self._lines = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, row: int) -> Passage:
        return Passage(*json.loads(self._lines[self._offsets[row] : self._offsets[row + 1]]))


def _write_passages(passages: Iterable[Passage], folder: Path) -> None:
    offsets = array("q", [0])
    with (folder / "passages.jsonl").open("wb") as file:
        for passage in passages:
            line = json.dumps([passage.id, passage.contents], ensure_ascii=False) + "\n"
            offsets.append(offsets[-1] + file.write(line.encode()))
    np.save(folder / "offsets.npy", offsets)


def _read_passages(source: Path | HubFile) -> Iterator[Passage]:
    """Yield the passages of a file. Nothing is downloaded until the first is asked for."""
    path = source if isinstance(source, Path) else fetch_file(source.hub, source.file)
    for number, row in enumerate(read_rows(path, [TEXT_COLUMN], str(path))):
        cell = row.require(TEXT_COLUMN, "Name the passages' column 'contents' or 'text'.")
        contents = row.text(*cell)
        title = row.find("title") if cell.name == "text" else None
        if title and not is_blank(title.value):
            contents = f'"{row.text(*title)}"\n{contents}'
        if len(contents) > MAX_PASSAGE_LENGTH:
            raise row.unusable(f"over the limit of {MAX_PASSAGE_LENGTH:,} characters. Split the passage up.")
        id_cell = row.find("id")
        yield Passage(row.text(*id_cell) if id_cell else str(number), contents)
