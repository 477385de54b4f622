"""Attention for sequences that are packed into one row, in place of a model's own.

A `KeyLayout` says which keys each query sees. Flash attention takes it as it is. Everywhere else, sequences
of about one length are padded into a block for torch's plain attention.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.attention.varlen import varlen_attn

from freshper.transfers import to_device

Ints = NDArray[np.int64]
Attention = Callable[[nn.Module, Tensor, Tensor, Tensor, float, int | None], Tensor]
"""Takes its layer; queries, keys and values as (tokens, heads, size); a scale; and a sliding window."""

PACKABLE = frozenset(
    {"llama", "mistral", "qwen2", "qwen3", "qwen2_vl_text", "qwen2_5_vl_text"}
    | {"gemma", "gemma3_text", "olmo2", "phi3", "smollm3"}
)
"""Decoders whose tokens meet only in plain causal or sliding-window attention. Each has a test."""

_SHORT = 32  # tokens; below this, another call costs more than the padding that it saves
# torch 2.11 takes grouped heads without being told.
_GROUPED_HEADS = {"enable_gqa": True} if "enable_gqa" in inspect.signature(varlen_attn).parameters else {}


@dataclass(frozen=True)
class KeyLayout:
    """Sequences whose queries lie end to end, and whose keys lie anywhere and may be shared."""

    query_counts: Ints
    key_counts: Ints
    key_index: Ints
    """Where the keys lie, sequence after sequence."""
    causal: bool = True
    """If so, a sequence's queries belong to its last keys."""


def attention_for(layout: KeyLayout, device: torch.device, flash: bool) -> Attention:
    return FlashAttention(layout, device) if flash else PaddedAttention(layout, device)


class FlashAttention:
    """One call of the variable-length kernel, for a causal layout in bfloat16 on a GPU."""

    def __init__(self, layout: KeyLayout, device: torch.device) -> None:
        self.key_index = to_device(layout.key_index, device)
        self.query_edges = to_device(_edges(layout.query_counts).astype(np.int32), device)
        self.key_edges = to_device(_edges(layout.key_counts).astype(np.int32), device)
        self.most_queries, self.most_keys = int(layout.query_counts.max()), int(layout.key_counts.max())

    def __call__(
        self, _layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Any:
        # Under autocast, the rotary embedding leaves queries and keys in float32.
        return varlen_attn(
            query.to(value.dtype).contiguous(),
            key.to(value.dtype).index_select(0, self.key_index),
            value.index_select(0, self.key_index),
            self.query_edges,
            self.key_edges,
            self.most_queries,
            self.most_keys,
            scale=scale,
            window_size=(window - 1 if window else -1, 0),
            **_GROUPED_HEADS,  # type: ignore[arg-type]
        )


class PaddedAttention:
    """One call of torch's plain attention for each block of sequences of about one length."""

    def __init__(self, layout: KeyLayout, device: torch.device) -> None:
        query_starts, key_starts = _edges(layout.query_counts), _edges(layout.key_counts)
        earlier = layout.key_counts - layout.query_counts
        # Padding a few queries in front is cheaper than the mask that leaving them out takes.
        first = np.where(earlier >= np.maximum(_SHORT, layout.key_counts // 4), earlier, 0)
        heights = layout.key_counts - first
        kinds = 2 * np.ceil(np.log2(np.maximum(heights, _SHORT))) + (first > 0)

        self.blocks: list[_Block] = []
        outputs, done = np.zeros(query_starts[-1], np.int64), 0
        for kind in np.unique(kinds):
            rows = np.flatnonzero(kinds == kind)
            key_counts, query_counts = layout.key_counts[rows, None], layout.query_counts[rows, None]
            columns = np.minimum(np.arange(key_counts.max()), key_counts - 1)
            keys = layout.key_index[key_starts[rows, None] + columns]
            places = first[rows, None] + np.arange(heights[rows].max())
            offsets = places - earlier[rows, None]
            queries = query_starts[rows, None] + offsets.clip(0, query_counts - 1)
            is_real = (offsets >= 0) & (offsets < query_counts)
            outputs[queries[is_real]] = done + np.flatnonzero(is_real)
            done += queries.size
            last_seen = np.minimum(places, key_counts - 1) if layout.causal else key_counts - 1
            needs_mask = first[rows].any() if layout.causal else key_counts.min() < key_counts.max()
            self.blocks.append(_Block(queries, keys, last_seen, bool(needs_mask), layout.causal, device))
        self.outputs = to_device(outputs, device)

    def __call__(
        self, _layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        parts = [block(query, key, value, scale, window) for block in self.blocks]
        return pick(torch.cat(parts) if len(parts) > 1 else parts[0], self.outputs)


class _Block:
    def __init__(
        self, queries: Ints, keys: Ints, last_seen: Ints, needs_mask: bool, causal: bool, device: torch.device
    ) -> None:
        self.queries, self.keys = to_device(queries, device), to_device(keys, device)
        self.needs_mask, self.causal = needs_mask, causal
        self.masks = Masks(to_device(last_seen, device), keys.shape[1])

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Tensor:
        query = pick(query, self.queries).transpose(1, 2)
        key, value = pick(key, self.keys).transpose(1, 2), pick(value, self.keys).transpose(1, 2)
        groups = query.shape[1] // key.shape[1]
        if query.is_cuda and groups > 1:
            # CUDA's kernels for masks and for float32 would fall back to a whole matrix of scores.
            key, value = key.repeat_interleave(groups, 1), value.repeat_interleave(groups, 1)
        is_masked = self.needs_mask or (window is not None and window < key.shape[2])
        output = nn.functional.scaled_dot_product_attention(
            query,
            key,
            value,
            self.masks.get(window, value.dtype) if is_masked else None,
            is_causal=self.causal and not is_masked,
            scale=scale,
            enable_gqa=query.shape[1] != key.shape[1],
        )
        return output.transpose(1, 2).flatten(0, 1)


class Masks:
    """The additive masks of one forward pass, made once for each sliding window that its layers have."""

    def __init__(self, last_seen: Tensor, keys: int) -> None:
        """`last_seen` is (rows, queries): the last key that each query may see."""
        self._last_seen, self._keys = last_seen, keys
        self._made: dict[int | None, Tensor] = {}

    def get(self, window: int | None, dtype: torch.dtype) -> Tensor:
        if window not in self._made:
            last = self._last_seen[:, None, :, None]
            columns = torch.arange(self._keys, device=last.device)
            hidden = columns > last
            if window:
                hidden |= columns <= last - window
            self._made[window] = torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)
        return self._made[window]


def pick(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]`, with a gradient that adds up repeats in a fixed order on any device."""
    rows = nn.functional.embedding(index, values.reshape(len(values), -1))
    return rows.view(*index.shape, *values.shape[1:])


def _edges(counts: Ints) -> Ints:
    return np.append(0, counts.cumsum())


def take_over(decoder: Any) -> bool:
    """If the decoder is packable, make it call the `Attention` that it is given as `attend`."""
    if decoder.config.model_type not in PACKABLE:
        return False
    transformers.AttentionInterface.register("freshper", _hand_over)
    decoder.set_attn_implementation("freshper")
    return True


def _hand_over(
    layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, _: None, *, attend: Attention, **options: Any
) -> tuple[Tensor, None]:
    query, key, value = (part.squeeze(0).transpose(0, 1) for part in (query, key, value))
    arguments = layer, query, key, value, options["scaling"], options.get("sliding_window")
    output = attend(*arguments) if isinstance(attend, FlashAttention) else _uncompiled(attend, *arguments)
    return output[None], None


@torch.compiler.disable
def _uncompiled(attend: Attention, *arguments: Any) -> Tensor:
    """A compiled layer stops here, or each new layout and each layer's cache would compile it again."""
    return attend(*arguments)
