"""How a vision-language model turns a picture into tokens, embeddings and positions."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from cachetools import LRUCache
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from freshper.errors import UserError

_CACHE_BYTES = 128 << 20


@dataclass(frozen=True)
class Processed:
    tokens: list[int]  # what the chat template's one placeholder becomes
    inputs: dict[str, Tensor]


@dataclass(frozen=True)
class Outline:
    """What laying out a picture needs to know of it."""

    placeholders: int
    grid: list[int]  # patches in time, down and across, where positions follow them


def to_png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=3)
    return file.getvalue()


def from_png(png: bytes) -> Image.Image:
    return Image.open(io.BytesIO(png)).convert("RGB")


class Vision:
    """Any model whose processor expands a placeholder and whose positions count up, such as SmolVLM."""

    def __init__(self, folder: Path, config: Any, side: int | None) -> None:
        self.placeholder: int = config.image_token_id
        self.reserved = {self.placeholder, getattr(config, "video_token_id", self.placeholder)}
        self.options = self._limit_to(side) if side else {}  # for the processor, here and in vLLM
        self.processor = self._load_processor(folder)
        self._cache: LRUCache[bytes, Processed] = LRUCache(
            _CACHE_BYTES, lambda entry: min(_CACHE_BYTES, sum(part.nbytes for part in entry.inputs.values()))
        )
        self._outlines: dict[bytes, Outline] = {}

    def outline(self, png: bytes) -> Outline:
        """It depends on the size alone, so a rank need not process the pictures that others train on."""
        size = png[16:24]  # in the PNG header
        if size not in self._outlines:
            entry = self.process(png)
            grid = entry.inputs["image_grid_thw"][0].tolist() if "image_grid_thw" in entry.inputs else []
            self._outlines[size] = Outline(entry.tokens.count(self.placeholder), grid)
        return self._outlines[size]

    def process(self, png: bytes) -> Processed:
        if png not in self._cache:
            self._cache[png] = self._process(from_png(png))
        return self._cache[png]

    def embed(self, network: Any, pngs: Sequence[bytes]) -> Tensor:
        """One row per placeholder token, from a single pass over the distinct pictures."""
        distinct = {png: self.process(png) for png in pngs}
        inputs = self._stack([entry.inputs for entry in distinct.values()])
        device = network.get_input_embeddings().weight.device
        output = network.base_model.get_image_features(
            **{name: part.to(device) for name, part in inputs.items()}, return_dict=True
        )
        rows = torch.cat([part.reshape(-1, part.shape[-1]) for part in output.pooler_output])
        counts = [self.outline(png).placeholders for png in distinct]
        spans = dict(zip(distinct, np.split(np.arange(len(rows)), np.cumsum(counts)[:-1]), strict=True))
        return rows.index_select(0, torch.from_numpy(np.concatenate([spans[png] for png in pngs])).to(device))

    def positions(self, is_image: NDArray[np.bool_], pngs: Sequence[bytes]) -> NDArray[np.int64]:
        """Rotary positions from 0, as (axes, tokens)."""
        return np.arange(len(is_image))[None]

    def _limit_to(self, side: int) -> dict[str, Any]:
        return {"size": {"longest_edge": side}}

    def _load_processor(self, folder: Path) -> Any:
        try:
            return transformers.AutoProcessor.from_pretrained(folder, **self.options)
        except ImportError as error:
            raise UserError(f"model: {folder} needs another library: {str(error).strip()}") from None

    def _process(self, image: Image.Image) -> Processed:
        output = self.processor(
            text=str(self.processor.image_token),
            images=[image],
            add_special_tokens=False,
            return_tensors="pt",
        )
        inputs = {name: part for name, part in output.items() if name.startswith(("pixel_", "image_"))}
        return Processed(output["input_ids"][0].tolist(), inputs)

    def _stack(self, inputs: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        # Tiled pictures come as (1, tiles, channels, height, width), and differ in their tile count.
        axis = 1 if inputs[0]["pixel_values"].ndim == 5 else 0
        return {name: torch.cat([entry[name] for entry in inputs], axis) for name in inputs[0]}


class QwenVision(Vision):
    """Qwen2-VL and Qwen2.5-VL, whose rotary positions have a time, a row and a column."""

    def positions(self, is_image: NDArray[np.bool_], pngs: Sequence[bytes]) -> NDArray[np.int64]:
        positions = np.tile(np.arange(len(is_image)), (3, 1))
        slots = np.flatnonzero(is_image)
        for png in pngs:
            _, rows, columns = self.outline(png).grid
            rows, columns = rows // self.processor.merge_size, columns // self.processor.merge_size
            first, end = slots[0], slots[0] + rows * columns
            positions[:, first:end] = positions[0, first] + np.indices((1, rows, columns)).reshape(3, -1)
            positions[:, end:] -= rows * columns - max(rows, columns)
            slots = slots[rows * columns :]
        return positions

    def _limit_to(self, side: int) -> dict[str, Any]:
        return {"max_pixels": side * side}

    def _load_processor(self, folder: Path) -> Any:
        # Unlike the full processor, this one needs no torchvision.
        return transformers.Qwen2VLImageProcessorPil.from_pretrained(folder, **self.options)

    def _process(self, image: Image.Image) -> Processed:
        inputs = dict(self.processor(images=[image], return_tensors="pt"))
        count = int(inputs["image_grid_thw"].prod()) // self.processor.merge_size**2
        return Processed([self.placeholder] * count, inputs)


def vision_for(folder: Path, config: Any, side: int | None) -> Vision:
    return (QwenVision if config.model_type in ("qwen2_vl", "qwen2_5_vl") else Vision)(folder, config, side)
