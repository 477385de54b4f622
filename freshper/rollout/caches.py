"""The keys and values of the episodes under way, kept from one token and one turn to the next."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from freshper.policy.attention import Attention, Ints, KeyLayout, Masks, pick
from freshper.policy.network import Policy
from freshper.policy.tree import TokenRow, merge
from freshper.transfers import to_device

_FREE = -1


class BatchCache:
    """Each episode has a slot: one unbroken row of memory in every layer, which is written in place."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.layers: dict[nn.Module, Tensor] = {}  # (keys and values, slots, room, heads, size)
        self.episodes, self.lengths = np.zeros(0, np.int64), np.zeros(0, np.int64)  # by slot
        self.room = self.capacity = 0
        self.moves = 0
        """How often the memory has been replaced, which ends any CUDA graph that reads it."""

    def clear(self, capacity: int) -> None:
        """Forget every episode, and expect up to `capacity` at once."""
        self.episodes[:], self.lengths[:], self.capacity = _FREE, 0, capacity

    def forget(self, episode: int) -> None:
        slot = self.episodes == episode
        self.episodes[slot], self.lengths[slot] = _FREE, 0

    def rounded(self, size: int) -> int:
        """CUDA graphs are recorded for few sizes: 8, 16, 24, 32, 48, 64, 96 and so on."""
        if not self.policy.kernels.cuda_graphs:
            return size
        step = max(8, 1 << size.bit_length() >> 2)
        return -(-size // step) * step

    def slots_of(self, episodes: Sequence[int]) -> Ints:
        slots = {episode: slot for slot, episode in enumerate(self.episodes.tolist())}
        return np.array([slots[episode] for episode in episodes])

    def read(self, episodes: Sequence[int], rows: Sequence[TokenRow]) -> Tensor:
        """Add a row of tokens to each episode, and return the last token's hidden state for each."""
        tree, device = merge(rows), self.policy.device
        self._admit(episodes)
        self.reserve(int((self.lengths[self.slots_of(episodes)] + tree.lengths).max()))
        slots = self.slots_of(episodes)
        starts = self.lengths[slots]
        self.lengths[slots] += tree.lengths

        # Every row stores its whole path, but only a node's owner attends for it.
        row, offset = np.nonzero(np.arange(tree.paths.shape[1]) < tree.lengths[:, None])
        sources = to_device(tree.paths[row, offset], device)
        targets = to_device(slots[row] * self.room + starts[row] + offset, device)
        owners = tree.owners
        key_counts = self.lengths[slots[owners]]
        owner, place = np.nonzero(np.arange(key_counts.max()) < key_counts[:, None])
        layout = KeyLayout(
            (tree.lengths - tree.shared)[owners], key_counts, slots[owners][owner] * self.room + place
        )
        attention = self.policy.attention(layout)

        def attend(
            layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
        ) -> Tensor:
            if layer not in self.layers:
                self.layers[layer] = self._new_memory(key)
            keys, values = self.layers[layer].flatten(1, 2)
            keys.index_copy_(0, targets, pick(key, sources))
            values.index_copy_(0, targets, pick(value, sources))
            return attention(layer, query, keys, values, scale, window)

        return self.policy.hidden(tree.nodes, tree.last_nodes, attend=attend)

    def step_attention(self, places: Tensor, width: int) -> Attention:
        """For one more token in each of the first slots, at `places`, which all lie below `width`."""
        rows, masks = len(places), Masks(places[:, None], width)
        slots = torch.arange(rows, device=places.device)

        def attend(
            layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
        ) -> Tensor:
            keys, values = self.layers[layer][:, :rows, :width]
            keys[slots, places], values[slots, places] = key, value
            # Heads that share keys pose as one head's queries, so that the keys are read once.
            grouped = query.reshape(rows, key.shape[1], -1, key.shape[2])
            return nn.functional.scaled_dot_product_attention(
                grouped,
                keys.transpose(1, 2),
                values.transpose(1, 2),
                masks.get(window, key.dtype),
                scale=scale,
            ).reshape(query.shape)

        return attend

    def move_to_front(self, episodes: Sequence[int], rows: int) -> None:
        """Swap slots until all of these episodes lie in the first `rows`."""
        is_wanted = np.isin(self.episodes, episodes)
        late = rows + np.flatnonzero(is_wanted[rows:])
        if not len(late):
            return
        slots = np.concatenate([np.flatnonzero(~is_wanted[:rows])[: len(late)], late])
        swapped, used = np.roll(slots, len(late)), self.lengths[slots].max()
        old, new = to_device(slots, self.policy.device), to_device(swapped, self.policy.device)
        for memory in self.layers.values():
            memory[:, new, :used] = memory[:, old, :used]
        self.episodes[swapped], self.lengths[swapped] = self.episodes[slots], self.lengths[slots]

    def reserve(self, length: int) -> None:
        """Make room for episodes of this length. It may change their slots."""
        if length <= self.room:
            return
        # Free slots are given up, so that a few long episodes need little, unless that would cost new graphs.
        keeps_all = self.policy.kernels.cuda_graphs
        slots = len(self.episodes) if keeps_all else np.count_nonzero(self.episodes != _FREE)
        self._move(int(slots), self.rounded(length + max(64, length // 4)))

    def _admit(self, episodes: Sequence[int]) -> None:
        known = set(self.episodes.tolist())
        new = [episode for episode in episodes if episode not in known]
        if len(new) > np.count_nonzero(self.episodes == _FREE):
            self._move(self.rounded(self.capacity), self.room)
        self.episodes[np.flatnonzero(self.episodes == _FREE)[: len(new)]] = new

    def _move(self, slots: int, room: int) -> None:
        """Into new memory, with the episodes in its first slots."""
        held, used = np.flatnonzero(self.episodes != _FREE), self.lengths.max(initial=0)
        self.episodes = np.append(self.episodes[held], np.full(slots - len(held), _FREE))
        self.lengths = np.append(self.lengths[held], np.zeros(slots - len(held), np.int64))
        self.room = room
        self.moves += 1
        index = to_device(held, self.policy.device)
        for layer, old in self.layers.items():
            self.layers[layer] = self._new_memory(old)
            self.layers[layer][:, : len(held), :used] = old[:, index, :used]

    def _new_memory(self, like: Tensor) -> Tensor:
        """Zeros, because a mask does not hide a NaN."""
        return like.new_zeros(2, len(self.episodes), self.room, *like.shape[-2:])
