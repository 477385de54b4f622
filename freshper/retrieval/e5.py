"""Dense search over a FAISS index that every process on a node maps from one file."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import faiss
import numpy as np
from rich.console import Console
from rich.progress import track

from freshper.data.cache import cached, digest
from freshper.data.hub import fetch_file, version
from freshper.errors import UserError
from freshper.retrieval.base import Passage
from freshper.retrieval.corpus import Corpus
from freshper.retrieval.encoder import Encoder
from freshper.retrieval.rules import E5, HubParts

INDEX = "index.faiss"
PASSAGES_AT_ONCE = 512
PASSAGES_CHECKED = 16

# Below its default threshold FAISS scans the whole index once per query, not once per batch.
faiss.cvar.distance_compute_blas_threshold = 4096


class E5Retriever:
    def __init__(self, rules: E5, corpus: Corpus) -> None:
        self.corpus = corpus
        self.encoder = Encoder(rules.model, rules.device)
        self.path = self._index_file(rules.index)
        self.index = _mapped(self.path)
        if self.index.ntotal != len(corpus):
            raise UserError(
                f"retriever.index has {self.index.ntotal:,} vectors for {len(corpus):,} passages. "
                "Give the corpus that it was built from, or set index to null to build one."
            )
        if self.index.d != self.encoder.width:
            raise UserError(
                f"retriever.index has vectors of width {self.index.d}, but {rules.model} gives "
                f"{self.encoder.width}. Give the model that built it, or set index to null to build one."
            )

    def search(self, queries: Sequence[str], top_k: int) -> list[list[Passage]]:
        _, found = self.index.search(self.encoder.encode("query", queries), top_k)
        return [[self.corpus[row] for row in rows if row >= 0] for rows in found]

    def prepare(self) -> dict[str, str]:
        self._check_vectors()
        return {
            "corpus": self.corpus.fingerprint,
            "encoder": self.encoder.fingerprint,
            "index": digest(self.path),
        }

    def _check_vectors(self) -> None:
        """Most of a few passages, encoded anew, must lie nearer their own vector than those of the others."""
        if not isinstance(self.index, faiss.IndexFlat):  # the other kinds may not give a vector back
            return
        rows = np.unique(np.linspace(0, len(self.corpus) - 1, PASSAGES_CHECKED, dtype=np.int64))
        encoded = self.encoder.encode("passage", [self.corpus[int(row)].contents for row in rows])
        likeness = encoded @ self.index.reconstruct_batch(rows).T
        if np.mean(likeness.diagonal() >= likeness.max(axis=1) - 1e-4) <= 0.5:
            raise UserError(
                f"retriever.index: the vectors of {self.path} are not those that this model gives these "
                "passages in this order. Give the model and the corpus that built it, or set index to null."
            )

    def _index_file(self, source: Path | HubParts | None) -> Path:
        if isinstance(source, Path):
            return source
        if source is None:
            key = self.corpus.fingerprint, self.encoder.fingerprint
            return cached("e5", key, self._build, _open) / INDEX
        return cached("e5", (version(source.hub), source.parts), partial(_join, source), _open) / INDEX

    def _build(self, folder: Path) -> None:
        index = flat_index(self.encoder, lambda row: self.corpus[row].contents, len(self.corpus))
        faiss.write_index(index, str(folder / INDEX))


def flat_index(encoder: Encoder, passage: Callable[[int], str], count: int) -> faiss.Index:
    index, rows = faiss.IndexFlatIP(encoder.width), range(count)
    for start in track(rows[::PASSAGES_AT_ONCE], "Indexing passages", console=Console(stderr=True)):
        index.add(encoder.encode("passage", [passage(row) for row in rows[start : start + PASSAGES_AT_ONCE]]))
    return index


@contextmanager
def more_threads(factor: int) -> Iterator[None]:
    own = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(own * factor)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(own)


def _join(source: HubParts, folder: Path) -> None:
    with (folder / INDEX).open("wb") as joined:
        for name in source.parts:
            with fetch_file(source.hub, name).open("rb") as part:
                shutil.copyfileobj(part, joined)
    _open(folder)  # A bad join must not enter the cache.


def _open(folder: Path) -> faiss.Index:
    return _mapped(folder / INDEX)


def _mapped(path: Path) -> faiss.Index:
    try:
        # Plain IO_FLAG_MMAP would copy a flat index into memory.
        return faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC | faiss.IO_FLAG_READ_ONLY)
    except RuntimeError as error:
        raise UserError(
            f"retriever.index: {path} is not a whole FAISS index. Check the path, or list all of its parts "
            f"in order. FAISS said: {error}"
        ) from None
