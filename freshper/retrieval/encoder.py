"""E5 embeddings: a prefix, mean pooling and unit length."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from freshper.data.cache import cached, digest
from freshper.data.hub import fetching, version

BATCH_SIZE = 32
MAX_TOKENS = 512


class Encoder:
    """Imports torch only to download or to encode, so a prepared run is checked quickly."""

    def __init__(self, model: str, device: str) -> None:
        self.device = device
        self.folder = cached("encoder", version(model), lambda draft: _copy(model, draft), _load)
        self.fingerprint = digest(self.folder / "model.safetensors")
        self.width: int = json.loads((self.folder / "config.json").read_text())["hidden_size"]

    def encode(self, role: Literal["query", "passage"], texts: Sequence[str]) -> np.ndarray:
        import torch

        tokenizer, model = self._loaded
        vectors = np.empty((len(texts), self.width), np.float32)
        by_length = np.argsort([len(text) for text in texts], kind="stable")  # Less padding.
        for start in range(0, len(texts), BATCH_SIZE):
            rows = by_length[start : start + BATCH_SIZE]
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
    def _loaded(self) -> tuple[Any, Any]:
        tokenizer, model = _load(self.folder)
        return tokenizer, model.to(self.device)


def _load(model: str | Path) -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer

    return AutoTokenizer.from_pretrained(model), AutoModel.from_pretrained(model, dtype="float32")


def _copy(model: str, folder: Path) -> None:
    """A plain folder loads without asking the hub anything."""
    with fetching(model):
        parts = _load(model)
    for part in parts:
        part.save_pretrained(folder)
