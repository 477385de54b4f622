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

from freshper.devices import to_device
from freshper.errors import UserError
from freshper.policy.attention import AttentionLayout, Ints, PaddedAttention

_CACHE_BYTES = 128 << 20


@dataclass(frozen=True)
class ProcessedImage:
    tokens: list[int]  # what the chat template's one placeholder becomes
    inputs: dict[str, Tensor]  # for the vision tower

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.inputs.values())


@dataclass(frozen=True)
class ImageShape:
    placeholders: int
    grid: list[int]  # Qwen-VL's patches in time, down and across; empty for other models


def to_png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=3)
    return file.getvalue()


def from_png(png: bytes) -> Image.Image:
    return Image.open(io.BytesIO(png)).convert("RGB")


class Vision:
    """Pictures for any model whose processor expands a placeholder and whose positions count up (SmolVLM)."""

    def __init__(self, folder: Path, config: Any, side: int | None) -> None:
        self.placeholder: int = config.image_token_id
        self.reserved_tokens = {self.placeholder, getattr(config, "video_token_id", self.placeholder)}
        self.processor_options = self._size_limit(side) if side else {}  # vLLM's processor gets them too
        self.processor = self._load_processor(folder)
        self._cache: LRUCache[bytes, ProcessedImage] = LRUCache(
            _CACHE_BYTES, getsizeof=lambda image: min(_CACHE_BYTES, image.nbytes)
        )
        self._shapes: dict[bytes, ImageShape] = {}

    def install_attention(self, network: Any) -> None:
        """Give the network's vision tower our attention, where its own is slow."""

    def shape(self, png: bytes) -> ImageShape:
        """Return how many tokens a picture takes. Only the first picture of each size is processed."""
        size = png[16:24]  # the width and height in the PNG header
        if size not in self._shapes:
            entry = self.process(png)
            grid = entry.inputs["image_grid_thw"][0].tolist() if "image_grid_thw" in entry.inputs else []
            self._shapes[size] = ImageShape(entry.tokens.count(self.placeholder), grid)
        return self._shapes[size]

    def process(self, png: bytes) -> ProcessedImage:
        if png not in self._cache:
            self._cache[png] = self._process(from_png(png))
        return self._cache[png]

    def embed(self, network: Any, pngs: Sequence[bytes]) -> Tensor:
        """Return the pictures' features, as (placeholders, width). A repeated picture is computed once."""
        distinct = {png: self.process(png) for png in pngs}
        inputs = self._stack([entry.inputs for entry in distinct.values()])
        device = network.get_input_embeddings().weight.device
        arguments = self._tower_arguments(network, inputs, device)
        output = network.base_model.get_image_features(**arguments, return_dict=True)
        features = torch.cat([part.reshape(-1, part.shape[-1]) for part in output.pooler_output])

        ends = np.cumsum([self.shape(png).placeholders for png in distinct])
        rows_of = dict(zip(distinct, np.split(np.arange(len(features)), ends[:-1]), strict=True))
        index = np.concatenate([rows_of[png] for png in pngs])
        return features.index_select(0, to_device(index, device))

    def positions(self, is_image: NDArray[np.bool_], pngs: Sequence[bytes]) -> Ints:
        """Return a sequence's rotary positions, which start at 0, as (axes, tokens)."""
        return np.arange(len(is_image))[None]

    def _tower_arguments(
        self, network: Any, inputs: dict[str, Tensor], device: torch.device
    ) -> dict[str, Any]:
        return {name: to_device(part, device) for name, part in inputs.items()}

    def _size_limit(self, side: int) -> dict[str, Any]:
        return {"size": {"longest_edge": side}}

    def _load_processor(self, folder: Path) -> Any:
        try:
            return transformers.AutoProcessor.from_pretrained(folder, **self.processor_options)
        except ImportError as error:
            raise UserError(f"model: {folder} needs another library: {str(error).strip()}") from None

    def _process(self, image: Image.Image) -> ProcessedImage:
        output = self.processor(
            text=str(self.processor.image_token),
            images=[image],
            add_special_tokens=False,
            return_tensors="pt",
        )
        inputs = {name: part for name, part in output.items() if name.startswith(("pixel_", "image_"))}
        return ProcessedImage(output["input_ids"][0].tolist(), inputs)

    def _stack(self, inputs: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        # Tiled pictures come as (1, tiles, channels, height, width), and differ in their tile count.
        axis = 1 if inputs[0]["pixel_values"].ndim == 5 else 0
        return {name: torch.cat([entry[name] for entry in inputs], axis) for name in inputs[0]}


class QwenVision(Vision):
    """Pictures for Qwen2-VL and Qwen2.5-VL, whose rotary positions have a time, a row and a column."""

    def install_attention(self, network: Any) -> None:
        # The tower hands over all of its windows at once only to an attention with "flash" in its name.
        transformers.AttentionInterface.register("freshper_like_flash", _attend_in_windows)
        network.base_model.visual.config._attn_implementation = "freshper_like_flash"

    def positions(self, is_image: NDArray[np.bool_], pngs: Sequence[bytes]) -> Ints:
        positions = np.tile(np.arange(len(is_image)), (3, 1))
        placeholders = np.flatnonzero(is_image)
        for png in pngs:
            _, rows, columns = self.shape(png).grid
            rows, columns = rows // self.processor.merge_size, columns // self.processor.merge_size
            start, end = placeholders[0], placeholders[0] + rows * columns
            positions[:, start:end] = positions[0, start] + np.indices((1, rows, columns)).reshape(3, -1)
            # The text goes on after the picture's longer side, not after all of its tokens.
            positions[:, end:] -= rows * columns - max(rows, columns)
            placeholders = placeholders[rows * columns :]
        return positions

    def _tower_arguments(
        self, network: Any, inputs: dict[str, Tensor], device: torch.device
    ) -> dict[str, Any]:
        # The tower reads the grid's values. They stay on the host, so that it never waits for the GPU.
        tower, grid = network.base_model.visual, inputs["image_grid_thw"]
        positions = vision_utils.get_vision_position_ids(grid, tower.spatial_merge_size)
        arguments = {
            "pixel_values": to_device(inputs["pixel_values"], device),
            "image_grid_thw": grid,
            "position_ids": to_device(positions, device),
            "attention_cache": {},
        }
        if hasattr(tower, "window_size"):
            order, offsets = vision_utils.get_vision_window_index(
                grid, tower.spatial_merge_size, tower.window_size, tower.patch_size
            )
            arguments |= {"window_index": to_device(order, device), "cu_window_seqlens": offsets}
        return arguments

    def _size_limit(self, side: int) -> dict[str, Any]:
        return {"max_pixels": side * side}

    def _load_processor(self, folder: Path) -> Any:
        # Unlike the full processor, this one needs no torchvision.
        return transformers.Qwen2VLImageProcessorPil.from_pretrained(folder, **self.processor_options)

    def _process(self, image: Image.Image) -> ProcessedImage:
        inputs = dict(self.processor(images=[image], return_tensors="pt"))
        count = int(inputs["image_grid_thw"].prod()) // self.processor.merge_size**2
        return ProcessedImage([self.placeholder] * count, inputs)


def _attend_in_windows(
    layer: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    cu_seq_lens_q: Tensor,
    attention_cache: dict[bytes, PaddedAttention],
    scaling: float,
    **_: Any,
) -> tuple[Tensor, None]:
    """Let each patch see its window, or its whole picture. Layers with the same windows share a layout."""
    offsets = cu_seq_lens_q.numpy()
    windows = offsets.tobytes()
    if windows not in attention_cache:
        sizes = np.diff(offsets).astype(np.int64)
        layout = AttentionLayout(sizes, sizes, np.arange(offsets[-1], dtype=np.int64), causal=False)
        attention_cache[windows] = PaddedAttention(layout, query.device)
    query, key, value = (part.squeeze(0).transpose(0, 1) for part in (query, key, value))
    return attention_cache[windows](layer, query, key, value, scaling, None), None
