"""Dense search: an E5 encoder, and a FAISS index that every process on a node maps from one file."""

import json
import shutil
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

import faiss
import numpy as np
from rich.console import Console
from rich.progress import track

from freshper.data.cache import cached, digest
from freshper.data.hub import STAND_IN, explaining_failure, fetch_file, local_file, repository_key
from freshper.errors import UserError
from freshper.retrieval.corpus import Corpus, Passage
from freshper.retrieval.rules import E5, HubParts

INDEX_FILE = "index.faiss"
TEXTS_PER_BATCH = 32
PASSAGES_SORTED_TOGETHER = 512
PASSAGES_CHECKED = 16
STAND_IN_INDEX = "PeterJinGo/wiki-18-e5-index"
STAND_IN_ENCODER = "intfloat/e5-small-v2"
_GIVE_THE_SAME = "Give the model and the corpus that built it, or set index to null to build one."

# Below its default threshold FAISS scans the whole index once per query, not once per batch.
faiss.cvar.distance_compute_blas_threshold = 4096


class Encoder:
    """Imports torch only to download or to encode, so that a prepared run is checked quickly."""

    def __init__(self, model: str, device: str) -> None:
        self.device = device
        self.folder = cached("encoder", repository_key(model), partial(_copy_model, model))
        self.fingerprint = digest(self.folder / "model.safetensors")
        self._load = cache(partial(_load_model, self.folder, device))
        self.width: int = json.loads((self.folder / "config.json").read_text())["hidden_size"]

    def encode(self, role: Literal["query", "passage"], texts: Sequence[str]) -> np.ndarray:
        """Return E5's vector of each text: the mean over its tokens, scaled to unit length."""
        import torch

        tokenizer, model = self._load()
        vectors = np.empty((len(texts), self.width), np.float32)
        by_length = np.argsort([len(text) for text in texts], kind="stable")  # This saves padding.
        for start in range(0, len(texts), TEXTS_PER_BATCH):
            rows = by_length[start : start + TEXTS_PER_BATCH]
            prefixed = [f"{role}: {texts[row]}" for row in rows]
            batch = tokenizer(prefixed, padding=True, truncation=True, max_length=512, return_tensors="pt")
            with torch.inference_mode():
                states = model(**batch.to(self.device)).last_hidden_state
                total = (states * batch["attention_mask"][..., None]).sum(1)
                vectors[rows] = torch.nn.functional.normalize(total.float()).cpu().numpy()
        return vectors


def _load_model(name: str | Path, device: str) -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer

    return AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name, dtype="float32").to(device)


def _copy_model(name: str, folder: Path) -> None:
    """Save the model as a plain folder, which loads without asking the hub anything."""
    with explaining_failure(name):
        parts = _load_model(name, "cpu")
    for part in parts:
        part.save_pretrained(folder)


class E5Retriever:
    def __init__(self, rules: E5, corpus: Corpus) -> None:
        self.corpus = corpus
        self.encoder = Encoder(rules.model, rules.device)
        if isinstance(rules.index, Path):
            self.path = rules.index
        elif rules.index:
            key = repository_key(rules.index.hub), rules.index.parts
            self.path = cached("e5", key, partial(_join_parts, rules.index)) / INDEX_FILE
        else:
            build = partial(_write_index, corpus, self.encoder)
            self.path = cached("e5", (corpus.fingerprint, self.encoder.fingerprint), build) / INDEX_FILE
        self.index = _map_index(self.path)
        if (self.index.ntotal, self.index.d) != (len(corpus), self.encoder.width):
            raise UserError(
                f"retriever.index has {self.index.ntotal:,} vectors for {len(corpus):,} passages, of width "
                f"{self.index.d} where {rules.model} gives {self.encoder.width}. {_GIVE_THE_SAME}"
            )

    def prepare(self) -> dict[str, str]:
        if isinstance(self.index, faiss.IndexFlat):  # The other kinds may not give a vector back.
            self._check_vectors()
        fingerprints = {"corpus": self.corpus.fingerprint, "encoder": self.encoder.fingerprint}
        return fingerprints | {"index": digest(self.path)}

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
                f"passages in this order. {_GIVE_THE_SAME}"
            )


def _write_index(corpus: Corpus, encoder: Encoder, folder: Path) -> None:
    index = faiss.IndexFlatIP(encoder.width)
    starts = range(0, len(corpus), PASSAGES_SORTED_TOGETHER)
    for start in track(starts, "Indexing passages", console=Console(stderr=True)):
        rows = range(start, min(start + PASSAGES_SORTED_TOGETHER, len(corpus)))
        index.add(encoder.encode("passage", [corpus[row].contents for row in rows]))
    faiss.write_index(index, str(folder / INDEX_FILE))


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
    _write_index(Corpus(local_file("nq/corpus.jsonl")), Encoder(STAND_IN_ENCODER, "cpu"), folder)
    whole = (folder / INDEX_FILE).read_bytes()
    (folder / "part_aa").write_bytes(whole[: len(whole) // 2])
    (folder / "part_ab").write_bytes(whole[len(whole) // 2 :])


def _map_index(path: Path) -> faiss.Index:
    try:
        # Plain IO_FLAG_MMAP would copy a flat index into memory.
        return faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC | faiss.IO_FLAG_READ_ONLY)
    except RuntimeError as error:
        raise UserError(
            f"retriever.index: {path} is not a whole FAISS index. Check the path, or list all of its parts "
            f"in order. FAISS said: {error}"
        ) from None
