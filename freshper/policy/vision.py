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
from torch import Tensor, nn
from transformers import vision_utils

from freshper.errors import UserError
from freshper.policy.attention import KeyLayout, PaddedAttention
from freshper.transfers import to_device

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

    def take_over(self, network: Any) -> None:
        """Give the network's vision tower our attention, where its own is slow."""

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
        arguments = self._tower_arguments(network, inputs, device)
        output = network.base_model.get_image_features(**arguments, return_dict=True)
        rows = torch.cat([part.reshape(-1, part.shape[-1]) for part in output.pooler_output])
        counts = [self.outline(png).placeholders for png in distinct]
        spans = dict(zip(distinct, np.split(np.arange(len(rows)), np.cumsum(counts)[:-1]), strict=True))
        return rows.index_select(0, to_device(np.concatenate([spans[png] for png in pngs]), device))

    def positions(self, is_image: NDArray[np.bool_], pngs: Sequence[bytes]) -> NDArray[np.int64]:
        """Rotary positions from 0, as (axes, tokens)."""
        return np.arange(len(is_image))[None]

    def _tower_arguments(
        self, network: Any, inputs: dict[str, Tensor], device: torch.device
    ) -> dict[str, Any]:
        return {name: to_device(part, device) for name, part in inputs.items()}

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

    def take_over(self, network: Any) -> None:
        # The tower hands over all of its windows at once only to an attention with "flash" in its name.
        transformers.AttentionInterface.register("freshper_like_flash", _attend_in_windows)
        network.base_model.visual.config._attn_implementation = "freshper_like_flash"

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

    def _tower_arguments(
        self, network: Any, inputs: dict[str, Tensor], device: torch.device
    ) -> dict[str, Any]:
        """The grid stays on the host, where the tower reads it, and what follows from it is sent ahead."""
        tower, grid = network.base_model.visual, inputs["image_grid_thw"]
        positions = vision_utils.get_vision_position_ids(grid, tower.spatial_merge_size)
        arguments = {
            "pixel_values": to_device(inputs["pixel_values"], device),
            "image_grid_thw": grid,
            "position_ids": to_device(positions, device),
            "attentions_by_edges": {},
        }
        if hasattr(tower, "window_size"):
            order, edges = vision_utils.get_vision_window_index(
                grid, tower.spatial_merge_size, tower.window_size, tower.patch_size
            )
            arguments |= {"window_index": to_device(order, device), "cu_window_seqlens": edges}
        return arguments

    def _limit_to(self, side: int) -> dict[str, Any]:
        return {"max_pixels": side * side}

    def _load_processor(self, folder: Path) -> Any:
        # Unlike the full processor, this one needs no torchvision.
        return transformers.Qwen2VLImageProcessorPil.from_pretrained(folder, **self.options)

    def _process(self, image: Image.Image) -> Processed:
        inputs = dict(self.processor(images=[image], return_tensors="pt"))
        count = int(inputs["image_grid_thw"].prod()) // self.processor.merge_size**2
        return Processed([self.placeholder] * count, inputs)


def _attend_in_windows(
    layer: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    cu_seq_lens_q: Tensor,
    attentions_by_edges: dict[bytes, PaddedAttention],
    scaling: float,
    **_: Any,
) -> tuple[Tensor, None]:
    """Each patch sees its window, or its whole picture. Layers with the same edges share their layout."""
    edges = cu_seq_lens_q.numpy()
    if edges.tobytes() not in attentions_by_edges:
        sizes = np.diff(edges).astype(np.int64)
        layout = KeyLayout(sizes, sizes, np.arange(edges[-1], dtype=np.int64), causal=False)
        attentions_by_edges[edges.tobytes()] = PaddedAttention(layout, query.device)
    query, key, value = (part.squeeze(0).transpose(0, 1) for part in (query, key, value))
    return attentions_by_edges[edges.tobytes()](layer, query, key, value, scaling, None), None


def vision_for(folder: Path, config: Any, side: int | None) -> Vision:
    return (QwenVision if config.model_type in ("qwen2_vl", "qwen2_5_vl") else Vision)(folder, config, side)
