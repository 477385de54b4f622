"""Attention for tokens that are packed into one row, in place of a decoder's own."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from freshper.policy.tree import Ints, Tree

Attention = Callable[[int, Tensor, Tensor, Tensor, float, int | None], Tensor]
"""Of a layer's number, queries, keys and values as (tokens, heads, size), a scale and a sliding window."""

PACKABLE = frozenset(
    {"llama", "mistral", "qwen2", "qwen3", "qwen2_vl_text", "qwen2_5_vl_text"}
    | {"gemma", "gemma3_text", "olmo2", "phi3", "smollm3"}
)
"""Decoders whose tokens meet only in plain causal or sliding-window attention. Each has a test."""

_NAME = "freshper"
_SHORT = 64  # tokens; below this, another call costs more than the padding that it saves


def take_over(decoder: Any) -> bool:
    """If the decoder is packable, make it call the `Attention` that it is given as `attend`."""
    if packable := decoder.config.model_type in PACKABLE:
        transformers.AttentionInterface.register(_NAME, _hand_over)
        decoder.set_attn_implementation(_NAME)
    return packable


def _hand_over(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, attend: Attention, **options: Any
) -> tuple[Tensor, None]:
    query, key, value = (part.squeeze(0).transpose(0, 1) for part in (query, key, value))
    output = attend(module.layer_idx, query, key, value, options["scaling"], options.get("sliding_window"))
    return output[None], None


class Causal:
    """Attention in padded rows, whose queries stand at consecutive places from `starts` on."""

    def __init__(self, starts: Ints, queries: int, keys: int) -> None:
        self.starts, self.queries, self.keys = starts, queries, keys
        self._masks: dict[int | None, Tensor | None] = {}

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Tensor:
        """All tensors are (rows, heads, tokens, size)."""
        if window not in self._masks:
            self._masks[window] = self._mask(window, query)
        mask, shape, groups = self._masks[window], query.shape, query.shape[1] // key.shape[1]
        if self.queries == 1:
            # Heads that share keys pose as one head's queries, so that the keys are read once.
            query = query.reshape(*key.shape[:2], groups, -1)
        elif query.is_cuda and groups > 1:
            # CUDA's kernels for masks and for float32 would fall back to a whole matrix of scores.
            key, value = key.repeat_interleave(groups, 1), value.repeat_interleave(groups, 1)
        return nn.functional.scaled_dot_product_attention(
            query,
            key,
            value,
            mask,
            is_causal=mask is None and self.queries > 1,
            scale=scale,
            enable_gqa=query.shape[1] != key.shape[1],
        ).reshape(shape)

    def _mask(self, window: int | None, like: Tensor) -> Tensor | None:
        reach = min(window or self.keys, self.keys)
        if reach == self.keys and (self.starts == (self.keys - 1 if self.queries == 1 else 0)).all():
            return None
        # A padded query looks from the last key, or it might see nothing.
        places = np.minimum(self.starts[:, None] + np.arange(self.queries), self.keys - 1)
        last = torch.from_numpy(places).to(like.device)[:, None, :, None]
        columns = torch.arange(self.keys, device=like.device)
        hidden = (columns > last) | (columns <= last - reach)
        return like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)


class TreeAttention:
    """Each node attends to its ancestors. Rows of about one size are gathered into a padded block."""

    def __init__(self, tree: Tree, device: torch.device) -> None:
        # Asking again for a short shared prefix is cheaper than the mask that leaving it out takes.
        starts = np.where(tree.shared >= np.maximum(_SHORT, tree.lengths // 4), tree.shared, 0)
        counts = tree.lengths - starts
        kinds = 2 * np.ceil(np.log2(np.maximum(counts, _SHORT))) + (starts > 0)
        owners = tree.shared < tree.lengths
        self.blocks: list[tuple[Causal, Tensor, Tensor]] = []
        outputs, done = np.zeros(len(tree.nodes.tokens), np.int64), 0
        for kind in np.unique(kinds[owners]):
            rows = np.flatnonzero(owners & (kinds == kind))
            keys = tree.paths[rows, : tree.lengths[rows].max()]
            places = starts[rows, None] + np.arange(counts[rows].max())
            queries = np.take_along_axis(keys, np.minimum(places, keys.shape[1] - 1), 1)
            owned = (places >= tree.shared[rows, None]) & (places < tree.lengths[rows, None])
            outputs[queries[owned]] = done + np.flatnonzero(owned)
            done += queries.size
            causal = Causal(starts[rows], queries.shape[1], keys.shape[1])
            self.blocks.append(
                (causal, torch.tensor(queries, device=device), torch.tensor(keys, device=device))
            )
        self.outputs = torch.from_numpy(outputs).to(device)

    def __call__(
        self, _layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        parts = [
            causal(as_rows(query, queries), as_rows(key, keys), as_rows(value, keys), scale, window)
            .transpose(1, 2)
            .flatten(0, 1)
            for causal, queries, keys in self.blocks
        ]
        return pick(torch.cat(parts) if len(parts) > 1 else parts[0], self.outputs)


def as_rows(nodes: Tensor, paths: Tensor) -> Tensor:
    """(nodes, heads, size) and (rows, tokens) give (rows, heads, tokens, size)."""
    return pick(nodes, paths).transpose(1, 2)


def pick(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]`, with a gradient that adds up repeats in a fixed order on any device."""
    rows = nn.functional.embedding(index, values.reshape(len(values), -1))
    return rows.view(*index.shape, *values.shape[1:])
