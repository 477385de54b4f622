"""Dense search: an E5 encoder, and a FAISS index that every process on a node maps from one file."""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import faiss
import numpy as np
from rich.console import Console
from rich.progress import track

from freshper.data.cache import cached, digest
from freshper.data.hub import STAND_IN, explaining_failure, fetch_file, repository_key
from freshper.errors import UserError
from freshper.retrieval.corpus import Corpus, Passage
from freshper.retrieval.rules import E5, HubParts

INDEX_FILE = "index.faiss"
MAX_TOKENS = 512
TEXTS_PER_BATCH = 32
PASSAGES_SORTED_TOGETHER = 512
PASSAGES_CHECKED = 16
STAND_IN_INDEX = "PeterJinGo/wiki-18-e5-index"
STAND_IN_ENCODER = "intfloat/e5-small-v2"

# Below its default threshold FAISS scans the whole index once per query, not once per batch.
faiss.cvar.distance_compute_blas_threshold = 4096


class Encoder:
    """Imports torch only to download or to encode, so that a prepared run is checked quickly."""

    def __init__(self, model: str, device: str) -> None:
        self.device = device
        self.folder = cached("encoder", repository_key(model), partial(_copy_model, model))
        self.fingerprint = digest(self.folder / "model.safetensors")
        self.width: int = json.loads((self.folder / "config.json").read_text())["hidden_size"]

    def encode(self, role: Literal["query", "passage"], texts: Sequence[str]) -> np.ndarray:
        """Return E5's vector of each text: the mean over its tokens, scaled to unit length."""
        import torch

        tokenizer, model = self._tokenizer_and_model
        vectors = np.empty((len(texts), self.width), np.float32)
        by_length = np.argsort([len(text) for text in texts], kind="stable")  # This saves padding.
        for start in range(0, len(texts), TEXTS_PER_BATCH):
            rows = by_length[start : start + TEXTS_PER_BATCH]
            prefixed = [f"{role}: {texts[row]}" for row in rows]
            batch = tokenizer(
                prefixed, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt"
            )
            with torch.inference_mode():
                states = model(**batch.to(self.device)).last_hidden_state
                total = (states * batch["attention_mask"][..., None]).sum(1)
                vectors[rows] = torch.nn.functional.normalize(total.float()).cpu().numpy()
        return vectors

    @cached_property
    def _tokenizer_and_model(self) -> tuple[Any, Any]:
        tokenizer, model = _load_model(self.folder)
        return tokenizer, model.to(self.device)


def _load_model(model: str | Path) -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer

    return AutoTokenizer.from_pretrained(model), AutoModel.from_pretrained(model, dtype="float32")


def _copy_model(name: str, folder: Path) -> None:
    """Save the model as a plain folder, which loads without asking the hub anything."""
    with explaining_failure(name):
        tokenizer, model = _load_model(name)
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)


class E5Retriever:
    def __init__(self, rules: E5, corpus: Corpus) -> None:
        self.corpus = corpus
        self.encoder = Encoder(rules.model, rules.device)
        self.path = self._index_file(rules.index)
        self.index = _map_index(self.path)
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

    def prepare(self) -> dict[str, str]:
        if isinstance(self.index, faiss.IndexFlat):  # The other kinds may not give a vector back.
            self._check_vectors()
        return {
            "corpus": self.corpus.fingerprint,
            "encoder": self.encoder.fingerprint,
            "index": digest(self.path),
        }

    def search(self, queries: Sequence[str], top_k: int) -> list[list[Passage]]:
        _, found = self.index.search(self.encoder.encode("query", queries), top_k)
        return [[self.corpus[row] for row in rows if row >= 0] for rows in found]

    def _check_vectors(self) -> None:
        """Refuse the index unless most of a few passages, encoded anew, lie nearest their own vector."""
        rows = np.unique(np.linspace(0, len(self.corpus) - 1, PASSAGES_CHECKED, dtype=np.int64))
        encoded = self.encoder.encode("passage", [self.corpus[int(row)].contents for row in rows])
        similarity = encoded @ self.index.reconstruct_batch(rows).T
        is_nearest = similarity.diagonal() >= similarity.max(axis=1) - 1e-4
        if is_nearest.mean() <= 0.5:
            raise UserError(
                f"retriever.index: the vectors of {self.path} are not those that this model gives these "
                "passages in this order. Give the model and the corpus that built it, or set index to null."
            )

    def _index_file(self, source: Path | HubParts | None) -> Path:
        if isinstance(source, Path):
            return source
        if source is None:
            folder = cached("e5", (self.corpus.fingerprint, self.encoder.fingerprint), self._write_index)
        else:
            folder = cached("e5", (repository_key(source.hub), source.parts), partial(_join_parts, source))
        return folder / INDEX_FILE

    def _write_index(self, folder: Path) -> None:
        index = _flat_index(self.encoder, lambda row: self.corpus[row].contents, len(self.corpus))
        faiss.write_index(index, str(folder / INDEX_FILE))


def _flat_index(encoder: Encoder, text_of: Callable[[int], str], count: int) -> faiss.Index:
    index = faiss.IndexFlatIP(encoder.width)
    starts = range(0, count, PASSAGES_SORTED_TOGETHER)
    for start in track(starts, "Indexing passages", console=Console(stderr=True)):
        rows = range(start, min(start + PASSAGES_SORTED_TOGETHER, count))
        index.add(encoder.encode("passage", [text_of(row) for row in rows]))
    return index


def _join_parts(source: HubParts, folder: Path) -> None:
    repository = source.hub
    if repository == STAND_IN + STAND_IN_INDEX:
        repository = str(cached("stand-in", STAND_IN_INDEX, _write_stand_in))
    with (folder / INDEX_FILE).open("wb") as joined:
        for name in source.parts:
            with fetch_file(repository, name).open("rb") as part:
                shutil.copyfileobj(part, joined)
    _map_index(folder / INDEX_FILE)  # A bad join must not enter the cache.


def _write_stand_in(folder: Path) -> None:
    """Index the stand-in for wiki-18, and cut the index in two as its repository does."""
    from freshper.data.stand_ins import local_rows

    texts = [row["contents"] for row in local_rows("nq/corpus.jsonl")]
    whole = faiss.serialize_index(
        _flat_index(Encoder(STAND_IN_ENCODER, "cpu"), texts.__getitem__, len(texts))
    )
    cut = 2 * len(whole) // 3
    whole[:cut].tofile(folder / "part_aa")
    whole[cut:].tofile(folder / "part_ab")


def _map_index(path: Path) -> faiss.Index:
    try:
        # Plain IO_FLAG_MMAP would copy a flat index into memory.
        return faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC | faiss.IO_FLAG_READ_ONLY)
    except RuntimeError as error:
        raise UserError(
            f"retriever.index: {path} is not a whole FAISS index. Check the path, or list all of its parts "
            f"in order. FAISS said: {error}"
        ) from None


@contextmanager
def more_threads(factor: int) -> Iterator[None]:
    """Let FAISS use this many times its usual number of threads."""
    usual = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(usual * factor)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(usual)
