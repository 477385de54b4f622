"""The keys and values of the episodes under way, kept from one token and one turn to the next."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from freshper.devices import to_device
from freshper.policy.attention import Attention, AttentionLayout, Ints, Masks, gather_rows
from freshper.policy.network import Policy
from freshper.policy.tree import PrefixTree

_FREE = -1


class KVCache:
    """Each episode has a slot: one unbroken row of memory in every layer, which is written in place.

    The policy's layers reach the cache through the two attentions that it makes. Each stores the new keys and
    values, and then attends to all of an episode's.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.layers: dict[nn.Module, Tensor] = {}  # (2, slots, max_length, KV heads, head size)
        self.episodes = np.zeros(0, np.int64)  # (slots,) each slot's episode, or _FREE
        self.lengths = np.zeros(0, np.int64)  # (slots,) the tokens that each slot holds
        self.max_length = 0
        self.max_episodes = 0
        self.reallocations = 0
        """Each reallocation makes void the CUDA graphs that read the old memory."""

    def clear(self, max_episodes: int) -> None:
        """Forget every episode, and expect up to `max_episodes` at once."""
        self.episodes[:] = _FREE
        self.lengths[:] = 0
        self.max_episodes = max_episodes

    def forget(self, episode: int) -> None:
        slot = self.episodes == episode
        self.episodes[slot] = _FREE
        self.lengths[slot] = 0

    def slots_of(self, episodes: Sequence[int]) -> Ints:
        slots = {episode: slot for slot, episode in enumerate(self.episodes.tolist())}
        return np.array([slots[episode] for episode in episodes])

    def round_up(self, size: int) -> int:
        """Round up to a size for which CUDA graphs are recorded, if any are: 8, 16, 24, 32, 48, 64, 96…"""
        if not self.policy.kernels.cuda_graphs:
            return size
        step = max(8, 2 ** size.bit_length() // 4)
        return (size + step - 1) // step * step

    def prefill_attention(self, episodes: Sequence[int], tree: PrefixTree) -> Attention:
        """Count each row of the tree into its episode's slot, and return the attention for its nodes."""
        self._assign_slots(episodes)
        self.reserve(int((self.lengths[self.slots_of(episodes)] + tree.lengths).max()))
        slots = self.slots_of(episodes)
        starts = self.lengths[slots]
        self.lengths[slots] += tree.lengths
        offsets = slots * self.max_length  # of each row's slot, with all slots laid end to end

        # Every row stores its whole path, but only a node's owner attends for it.
        rows, columns = _cells(tree.lengths)
        nodes = to_device(tree.paths[rows, columns], self.policy.device)
        destinations = to_device(offsets[rows] + starts[rows] + columns, self.policy.device)
        owners = tree.owners
        key_counts = self.lengths[slots[owners]]
        rows, columns = _cells(key_counts)
        layout = AttentionLayout(
            query_counts=(tree.lengths - tree.shared)[owners],
            key_counts=key_counts,
            key_index=offsets[owners][rows] + columns,
        )
        attention = self.policy.attention(layout)

        def attend(
            layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
        ) -> Tensor:
            if layer not in self.layers:
                self.layers[layer] = self._allocate(like=key)
            keys, values = self.layers[layer].flatten(1, 2)
            keys.index_copy_(0, destinations, gather_rows(key, nodes))
            values.index_copy_(0, destinations, gather_rows(value, nodes))
            return attention(layer, query, keys, values, scale, window)

        return attend

    def decode_attention(self, lengths: Tensor, width: int) -> Attention:
        """Return the attention for one more token in each of the first slots, which hold `lengths` tokens.

        It reads the first `width` keys of each slot, and masks those past the new token.
        """
        rows = len(lengths)
        slots = torch.arange(rows, device=lengths.device)
        masks = Masks(lengths[:, None], width)

        def attend(
            layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
        ) -> Tensor:
            keys, values = self.layers[layer][:, :rows, :width]
            keys[slots, lengths] = key
            values[slots, lengths] = value
            # Heads that share keys pose as one head's queries, so that the keys are read once.
            _, kv_heads, head_size = key.shape
            output = nn.functional.scaled_dot_product_attention(
                query.reshape(rows, kv_heads, -1, head_size),
                keys.transpose(1, 2),
                values.transpose(1, 2),
                masks.get(window, key.dtype),
                scale=scale,
            )
            return output.reshape(query.shape)

        return attend

    def move_to_front(self, episodes: Sequence[int], rows: int) -> None:
        """Swap slots until all of these episodes lie in the first `rows`."""
        is_wanted = np.zeros(len(self.episodes), bool)
        is_wanted[self.slots_of(episodes)] = True
        back = rows + np.flatnonzero(is_wanted[rows:])
        if not len(back):
            return
        front = np.flatnonzero(~is_wanted[:rows])[: len(back)]
        old, new = np.concatenate([front, back]), np.concatenate([back, front])
        used = self.lengths[old].max()
        old_index, new_index = to_device(old, self.policy.device), to_device(new, self.policy.device)
        for memory in self.layers.values():
            memory[:, new_index, :used] = memory[:, old_index, :used]
        self.episodes[new] = self.episodes[old]
        self.lengths[new] = self.lengths[old]

    def reserve(self, length: int) -> None:
        """Make room for episodes of this length. That may change their slots."""
        if length <= self.max_length:
            return
        if self.policy.kernels.cuda_graphs:
            # Every slot is kept, since needing one again would cost new graphs. Rounding adds spare length.
            self._reallocate(len(self.episodes), self.round_up(length + max(64, length // 4)))
        else:
            # Free slots are given up, so that a few long episodes need little memory.
            self._reallocate(int(np.count_nonzero(self.episodes != _FREE)), length + max(64, length // 2))

    def _assign_slots(self, episodes: Sequence[int]) -> None:
        known = set(self.episodes.tolist())
        new = [episode for episode in episodes if episode not in known]
        if len(new) > np.count_nonzero(self.episodes == _FREE):
            self._reallocate(self.round_up(self.max_episodes), self.max_length)
        self.episodes[np.flatnonzero(self.episodes == _FREE)[: len(new)]] = new

    def _reallocate(self, slots: int, max_length: int) -> None:
        """Move the episodes into the first slots of new memory."""
        taken = np.flatnonzero(self.episodes != _FREE)
        used = self.lengths.max(initial=0)
        self.episodes = np.append(self.episodes[taken], np.full(slots - len(taken), _FREE))
        self.lengths = np.append(self.lengths[taken], np.zeros(slots - len(taken), np.int64))
        self.max_length = max_length
        self.reallocations += 1
        index = to_device(taken, self.policy.device)
        for layer, old in self.layers.items():
            self.layers[layer] = self._allocate(like=old)
            self.layers[layer][:, : len(taken), :used] = old[:, index, :used]

    def _allocate(self, like: Tensor) -> Tensor:
        # It must be zeros, because a mask does not hide a NaN.
        return like.new_zeros(2, len(self.episodes), self.max_length, *like.shape[-2:])


def _cells(lengths: Ints) -> tuple[Ints, ...]:
    """Return the row and the column of every cell in rows of these lengths."""
    return np.nonzero(np.arange(lengths.max()) < lengths[:, None])
