"""Attention for sequences that are packed into one row, in place of a model's own.

An `AttentionLayout` says which keys each query sees. Flash attention takes it as it is. Everywhere else,
sequences of about one length are padded into a block for torch's plain attention.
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

from freshper.devices import to_device

Ints = NDArray[np.int64]
Attention = Callable[[nn.Module, Tensor, Tensor, Tensor, float, int | None], Tensor]
"""An attention takes its layer, the queries, keys and values, a scale, and the size of any sliding window.

Queries and the result are (tokens, heads, head size). Keys and values are (tokens, KV heads, head size).
"""

PACKABLE = frozenset(
    {"llama", "mistral", "qwen2", "qwen3", "qwen2_vl_text", "qwen2_5_vl_text"}
    | {"gemma", "gemma3_text", "olmo2", "phi3", "smollm3"}
)
"""In these decoders, tokens meet only in plain causal or sliding-window attention. Each has a test."""

_SHORT = 32  # tokens; below this, another call costs more than the padding that it saves
# torch 2.11 takes grouped heads without being told.
_GROUPED_HEADS = {"enable_gqa": True} if "enable_gqa" in inspect.signature(varlen_attn).parameters else {}


@dataclass(frozen=True)
class AttentionLayout:
    """Sequences whose queries lie end to end, and whose keys lie anywhere and may be shared."""

    query_counts: Ints  # (sequences,)
    key_counts: Ints  # (sequences,)
    key_index: Ints  # (sum of key_counts,) where the keys lie, sequence after sequence
    causal: bool = True
    """In a causal layout, a sequence's queries belong to its last keys, and see no later key."""


def attention_for(layout: AttentionLayout, device: torch.device, flash: bool) -> Attention:
    return FlashAttention(layout, device) if flash else PaddedAttention(layout, device)


class FlashAttention:
    """One call of the variable-length kernel, for a causal layout in bfloat16 on a GPU."""

    def __init__(self, layout: AttentionLayout, device: torch.device) -> None:
        self.key_index = to_device(layout.key_index, device)
        self.query_offsets = to_device(_offsets(layout.query_counts).astype(np.int32), device)
        self.key_offsets = to_device(_offsets(layout.key_counts).astype(np.int32), device)
        self.max_queries = int(layout.query_counts.max())
        self.max_keys = int(layout.key_counts.max())

    def __call__(
        self, _layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Any:
        # Under autocast, the rotary embedding leaves queries and keys in float32.
        return varlen_attn(
            query.to(value.dtype).contiguous(),
            key.to(value.dtype).index_select(0, self.key_index),
            value.index_select(0, self.key_index),
            self.query_offsets,
            self.key_offsets,
            self.max_queries,
            self.max_keys,
            scale=scale,
            window_size=(window - 1 if window else -1, 0),  # keys before and after a query's own; -1 is all
            **_GROUPED_HEADS,  # type: ignore[arg-type]
        )


class PaddedAttention:
    """One call of torch's plain attention for each block of sequences of about one length."""

    def __init__(self, layout: AttentionLayout, device: torch.device) -> None:
        # torch's causal attention needs no mask if there is a query for every key. So a short prefix of
        # keys gets dummy queries, which cost less than a mask, and only a long prefix is skipped.
        prefixes = layout.key_counts - layout.query_counts
        is_long = prefixes >= np.maximum(_SHORT, layout.key_counts // 4)
        skipped = np.where(is_long, prefixes, 0)
        size_class = np.ceil(np.log2(np.maximum(layout.key_counts - skipped, _SHORT)))
        block_ids = 2 * size_class + is_long
        self.blocks = [
            _PaddedBlock(layout, np.flatnonzero(block_ids == block_id), skipped, device)
            for block_id in np.unique(block_ids)
        ]

        # Find each query's output among those of all blocks, padding included.
        sources = np.concatenate([block.sources for block in self.blocks])
        is_real = sources >= 0
        output_index = np.zeros(layout.query_counts.sum(), np.int64)
        output_index[sources[is_real]] = np.flatnonzero(is_real)
        self.output_index = to_device(output_index, device)

    def __call__(
        self, _layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        outputs = [block.attend(query, key, value, scale, window) for block in self.blocks]
        return gather_rows(torch.cat(outputs) if len(outputs) > 1 else outputs[0], self.output_index)


class _PaddedBlock:
    """Some of a layout's sequences, padded to the longest of them by repeating queries and keys."""

    def __init__(self, layout: AttentionLayout, rows: Ints, skipped: Ints, device: torch.device) -> None:
        key_counts = layout.key_counts[rows, None]  # (rows, 1), as are the next two
        query_counts = layout.query_counts[rows, None]
        skipped = skipped[rows, None]

        key_columns = np.minimum(np.arange(key_counts.max()), key_counts - 1)
        key_index = layout.key_index[_offsets(layout.key_counts)[rows, None] + key_columns]
        self.key_index = to_device(key_index, device)  # (rows, keys)

        # Every key that is not skipped gets a query. Those before and after the real ones are padding.
        own_keys = skipped + np.arange((key_counts - skipped).max())  # (rows, queries)
        query_columns = own_keys - (key_counts - query_counts)
        is_real = (query_columns >= 0) & (query_columns < query_counts)
        query_index = _offsets(layout.query_counts)[rows, None] + query_columns.clip(0, query_counts - 1)
        self.query_index = to_device(query_index, device)  # (rows, queries)
        self.sources = np.where(is_real, query_index, -1).ravel()  # each output's query, or -1 for padding

        self.causal = layout.causal
        if layout.causal:
            last_visible = np.minimum(own_keys, key_counts - 1)
            self.needs_mask = bool(skipped.any())
        else:
            last_visible = key_counts - 1
            self.needs_mask = bool(key_counts.min() < key_counts.max())
        self.masks = Masks(to_device(last_visible, device), key_index.shape[1])

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Tensor:
        """Return (rows × queries, heads, head size)."""
        query = gather_rows(query, self.query_index).transpose(1, 2)  # (rows, heads, queries, head size)
        key = gather_rows(key, self.key_index).transpose(1, 2)  # (rows, KV heads, keys, head size)
        value = gather_rows(value, self.key_index).transpose(1, 2)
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

    def __init__(self, last_visible: Tensor, keys: int) -> None:
        self._last_visible = last_visible  # (rows, queries) the last key that each query may see
        self._keys = keys
        self._by_window: dict[int | None, Tensor] = {}

    def get(self, window: int | None, dtype: torch.dtype) -> Tensor:
        """Return (rows, 1, queries, keys), with 0 where a query sees a key and −∞ elsewhere."""
        if window not in self._by_window:
            last = self._last_visible[:, None, :, None]
            columns = torch.arange(self._keys, device=last.device)
            is_hidden = columns > last
            if window:
                is_hidden |= columns <= last - window
            mask = torch.zeros_like(is_hidden, dtype=dtype)
            self._by_window[window] = mask.masked_fill_(is_hidden, -torch.inf)
        return self._by_window[window]


def gather_rows(values: Tensor, index: Tensor) -> Tensor:
    """Return `values[index]`, with a gradient that adds up repeated rows in a fixed order on any device."""
    rows = nn.functional.embedding(index, values.reshape(values.shape[0], -1))
    return rows.view(*index.shape, *values.shape[1:])


def _offsets(counts: Ints) -> Ints:
    """Return where each sequence starts, followed by where the last one ends."""
    return np.append(0, counts.cumsum())


def install_attention(decoder: Any) -> None:
    """Make each layer of a packable decoder call the `Attention` that the decoder is given as `attend`."""
    transformers.AttentionInterface.register("freshper", _call_attention)
    decoder.set_attn_implementation("freshper")


def _call_attention(
    layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, _: None, *, attend: Attention, **options: Any
) -> tuple[Tensor, None]:
    # transformers has (1, heads, tokens, head size).
    query, key, value = (part.squeeze(0).transpose(0, 1) for part in (query, key, value))
    arguments = layer, query, key, value, options["scaling"], options.get("sliding_window")
    output = attend(*arguments) if isinstance(attend, FlashAttention) else _uncompiled(attend, *arguments)
    return output[None], None


@torch.compiler.disable
def _uncompiled(attend: Attention, *arguments: Any) -> Tensor:
    """A compiled layer stops here, or each new layout and each layer's cache would compile it again."""
    return attend(*arguments)
