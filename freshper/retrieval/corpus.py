"""Passages by row number. Those from a file stay on disk and are read by offset."""

import hashlib
import json
import mmap
from array import array
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Protocol

import numpy as np

from freshper.data.cache import cached, digest, stamp
from freshper.data.hub import fetch_file, version
from freshper.data.reading import generate
from freshper.data.row import is_blank
from freshper.data.sources import Generated
from freshper.data.tables import rows
from freshper.retrieval.base import Passage, whole_passage
from freshper.retrieval.rules import CorpusSource, HubFile

TEXT = ("contents", "text")
MAX_PASSAGE_LENGTH = 50_000


class Corpus(Protocol):
    fingerprint: str

    def __len__(self) -> int: ...

    def __getitem__(self, row: int, /) -> Passage: ...


class GeneratedCorpus(list[Passage]):
    def __init__(self, source: Generated) -> None:
        super().__init__(generate(source, Passage, whole_passage))
        self.fingerprint = hashlib.sha256(b"".join(map(_line, self))).hexdigest()


class StoredCorpus:
    def __init__(self, source: Path | HubFile) -> None:
        key = stamp(source) if isinstance(source, Path) else (version(source.hub), source.file, source.first)
        folder = cached("corpus", key, lambda draft: _store(source, draft), _open)
        self.fingerprint = digest(folder / "passages.jsonl")
        self._offsets, self._lines = _open(folder)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, row: int, /) -> Passage:
        return Passage(*json.loads(self._lines[self._offsets[row] : self._offsets[row + 1]]))


def open_corpus(source: CorpusSource) -> Corpus:
    return GeneratedCorpus(source) if isinstance(source, Generated) else StoredCorpus(source)


def _open(folder: Path) -> tuple[np.ndarray, mmap.mmap]:
    offsets = np.load(folder / "offsets.npy", mmap_mode="r")
    with (folder / "passages.jsonl").open("rb") as file:
        lines = mmap.mmap(file.fileno(), int(offsets[-1]), access=mmap.ACCESS_READ)
    json.loads(lines[offsets[-2] :])  # The last passage must be where the offsets say.
    return offsets, lines


def _store(source: Path | HubFile, folder: Path) -> None:
    path = source if isinstance(source, Path) else fetch_file(source.hub, source.file)
    offsets = array("q", [0])
    with (folder / "passages.jsonl").open("wb") as file:
        for passage in islice(_passages(path), None if isinstance(source, Path) else source.first):
            offsets.append(offsets[-1] + file.write(_line(passage)))
    np.save(folder / "offsets.npy", offsets)


def _passages(path: Path) -> Iterator[Passage]:
    for number, row in enumerate(rows(path, [TEXT])):
        column, value = row.require(TEXT)
        contents = row.text(column, value)
        if column == "text" and (title := row.find(("title",))) and not is_blank(title[1]):
            contents = f'"{row.text(*title)}"\n{contents}'
        if len(contents) > MAX_PASSAGE_LENGTH:
            raise row.fault(
                f"the passage is over the limit of {MAX_PASSAGE_LENGTH:,} characters. Split it up."
            )
        named = row.find(("id",))
        yield Passage(row.text(*named) if named else str(number), contents)


def _line(passage: Passage) -> bytes:
    return json.dumps([passage.id, passage.contents], ensure_ascii=False).encode() + b"\n"
