"""Passages by row number. Those from a file stay on disk and are read by offset."""

import hashlib
import json
import mmap
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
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


def check_passage(passage: Passage, origin: str) -> None:
    checks.text(passage.contents, f"{origin}: the contents of passage {passage.id!r:.60}")
    if not isinstance(passage.id, str | int):
        checks.refuse(passage.id, f"{origin}: a passage's id", "a string")


class GeneratedCorpus(list[Passage]):
    def __init__(self, source: Generated) -> None:
        super().__init__(source.generate(Passage))
        for number, passage in enumerate(self, 1):
            check_passage(passage, f"{source.generator}, passage {number}")
        self.fingerprint = hashlib.sha256(b"".join(map(_as_line, self))).hexdigest()


class StoredCorpus:
    def __init__(self, source: Path | HubFile) -> None:
        if isinstance(source, Path):
            key: object = stamp(source)
        else:
            key = repository_key(source.hub), source.file, source.first
        folder = cached("corpus", key, lambda draft: _copy_passages(source, draft))
        self.fingerprint = digest(folder / "passages.jsonl")
        self._offsets = np.load(folder / "offsets.npy", mmap_mode="r")
        with (folder / "passages.jsonl").open("rb") as file:
            self._lines = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, row: int) -> Passage:
        return Passage(*json.loads(self._lines[self._offsets[row] : self._offsets[row + 1]]))


Corpus = GeneratedCorpus | StoredCorpus


def open_corpus(source: CorpusSource) -> Corpus:
    return GeneratedCorpus(source) if isinstance(source, Generated) else StoredCorpus(source)


def _copy_passages(source: Path | HubFile, folder: Path) -> None:
    if isinstance(source, Path):
        passages = _read_passages(source)
    else:
        passages = islice(_read_passages(fetch_file(source.hub, source.file)), source.first)
    offsets = array("q", [0])
    with (folder / "passages.jsonl").open("wb") as file:
        for passage in passages:
            offsets.append(offsets[-1] + file.write(_as_line(passage)))
    np.save(folder / "offsets.npy", offsets)


def _read_passages(path: Path) -> Iterator[Passage]:
    for number, row in enumerate(read_rows(path, [TEXT_COLUMN])):
        cell = row.require(TEXT_COLUMN)
        contents = row.text(*cell)
        title = row.find(("title",)) if cell.name == "text" else None
        if title and not is_blank(title.value):
            contents = f'"{row.text(*title)}"\n{contents}'
        if len(contents) > MAX_PASSAGE_LENGTH:
            raise row.unusable(
                f"the passage is over the limit of {MAX_PASSAGE_LENGTH:,} characters. Split it up."
            )
        id_cell = row.find(("id",))
        yield Passage(row.text(*id_cell) if id_cell else str(number), contents)


def _as_line(passage: Passage) -> bytes:
    return json.dumps([passage.id, passage.contents], ensure_ascii=False).encode() + b"\n"
