"""The keys and values of the episodes under way, kept from one token and one turn to the next."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from freshper.policy.attention import Causal, as_rows, pick
from freshper.policy.network import Policy
from freshper.policy.tree import Ints, TokenRow, TokenRun, merge


class Cache(Protocol):
    """Episodes are numbered from 0. `read` and `step` return the last token's hidden state for each."""

    def keep(self, episodes: Ints) -> Ints:
        """`arrange`, and forget all other episodes."""

    def arrange(self, episodes: Ints) -> Ints:
        """Choose the episodes that the next calls extend. Returns the order in which they must be given."""

    def clear(self, episode: int) -> None:
        """Empty its memory, so that a new episode can take its number."""

    def read(self, rows: Sequence[TokenRow]) -> Tensor: ...

    def step(self, inputs: TokenRun) -> Tensor:
        """One more token of text for each."""


class BatchCache:
    """One unbroken row of memory for each episode, written in place. The chosen episodes lie first."""

    def __init__(self, policy: Policy, episodes: int) -> None:
        self.policy = policy
        self.episodes, self.lengths = np.arange(episodes), np.zeros(episodes, np.int64)  # by slot
        self.chosen = episodes
        self.layers: dict[int, Tensor] = {}  # (keys and values, slots, heads, room, size)

    def keep(self, episodes: Ints) -> Ints:
        self.episodes = self.arrange(episodes)  # the other slots go when the cache next grows
        return self.episodes.copy()

    def arrange(self, episodes: Ints) -> Ints:
        wanted, self.chosen = np.isin(self.episodes, episodes), len(episodes)
        early, late = np.flatnonzero(~wanted[: self.chosen]), np.flatnonzero(wanted[self.chosen :])
        if len(early):
            slots = np.concatenate([early, self.chosen + late])
            swapped = np.roll(slots, len(early))
            old, new, used = self._tensor(slots), self._tensor(swapped), self.lengths[slots].max()
            for layer in self.layers.values():
                layer[:, new, :, :used] = layer[:, old, :, :used]
            self.episodes[swapped], self.lengths[swapped] = self.episodes[slots], self.lengths[slots]
        return self.episodes[: self.chosen].copy()

    def clear(self, episode: int) -> None:
        self.lengths[np.flatnonzero(self.episodes == episode)] = 0

    def read(self, rows: Sequence[TokenRow]) -> Tensor:
        tree = merge(rows)
        real = np.arange(tree.paths.shape[1]) < tree.lengths[:, None]
        causal, slots, places = self._extend(real)
        paths, written = self._tensor(tree.paths), self._tensor(tree.paths[real])
        outputs = self._tensor(np.flatnonzero(real)[np.unique(tree.paths[real], return_index=True)[1]])

        def attend(
            layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
        ) -> Tensor:
            keys, values = self._write(layer, slots, places, key[written], value[written], causal.keys)
            output = causal(as_rows(query, paths), keys, values, scale, window)
            return pick(output.transpose(1, 2).flatten(0, 1), outputs)

        last = tree.paths[np.arange(len(rows)), tree.lengths - 1]
        return self.policy.hidden(tree.nodes, last, attend=attend)

    def step(self, inputs: TokenRun) -> Tensor:
        causal, slots, places = self._extend(np.ones((self.chosen, 1), bool))

        def attend(
            layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
        ) -> Tensor:
            keys, values = self._write(layer, slots, places, key, value, causal.keys)
            return causal(query[:, :, None], keys, values, scale, window)[:, :, 0]

        return self.policy.hidden(inputs, attend=attend)

    def _extend(self, real: np.ndarray) -> tuple[Causal, Tensor, Tensor]:
        """Count in the `real` tokens of (chosen, longest). Returns their attention, slots and places."""
        starts = self.lengths[: self.chosen].copy()
        self.lengths[: self.chosen] += real.sum(1)
        slots, offsets = np.nonzero(real)
        causal = Causal(starts, real.shape[1], int(self.lengths[: self.chosen].max()))
        return causal, self._tensor(slots), self._tensor(starts[slots] + offsets)

    def _write(
        self, layer: int, slots: Tensor, places: Tensor, key: Tensor, value: Tensor, used: int
    ) -> tuple[Tensor, Tensor]:
        old = self.layers.get(layer)
        if old is None or old.shape[3] < used:
            # Zeros, because a mask does not hide a NaN.
            _, heads, size = key.shape
            self.layers[layer] = key.new_zeros(2, len(self.episodes), heads, used + max(64, used // 2), size)
            if old is not None:
                self.layers[layer][:, :, :, : old.shape[3]] = old[:, : len(self.episodes)]
        keys, values = self.layers[layer][:, : self.chosen, :, :used]
        keys[slots, :, places], values[slots, :, places] = key, value
        return keys, values

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.policy.device)


class SeparateCaches:
    """For a decoder that cannot be packed: its own attention and cache, one episode at a time."""

    def __init__(self, policy: Policy, episodes: int) -> None:
        self.policy = policy
        self.caches: dict[int, DynamicCache] = {}
        for episode in range(episodes):
            self.clear(episode)
        self.chosen = list(self.caches.values())

    def keep(self, episodes: Ints) -> Ints:
        self.caches = {episode: self.caches[episode] for episode in episodes}
        return self.arrange(episodes)

    def arrange(self, episodes: Ints) -> Ints:
        self.chosen = [self.caches[episode] for episode in episodes]
        return episodes

    def clear(self, episode: int) -> None:
        self.caches[episode] = DynamicCache(config=self.policy.network.get_decoder().config)

    def read(self, rows: Sequence[TokenRow]) -> Tensor:
        return self._run([row.inputs for row in rows])

    def step(self, inputs: TokenRun) -> Tensor:
        parts = (np.split(array, len(self.chosen), -1) for array in inputs[:3])
        return self._run([TokenRun(*one) for one in zip(*parts, strict=True)])

    def _run(self, inputs: Sequence[TokenRun]) -> Tensor:
        pairs = zip(inputs, self.chosen, strict=True)
        return torch.stack([self.policy.hidden(one, past_key_values=cache)[-1] for one, cache in pairs])
