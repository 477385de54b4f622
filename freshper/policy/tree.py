"""Rows of tokens as a prefix tree, so that a prefix which several rows share is computed once.

Take three episodes with the prompt 5 6, of which the third repeats the first. Ten tokens make five nodes:

    row  tokens    path      shared          node      0  1  2  3  4
    0    5 6 7     0 1 2     0               token     5  6  7  8  9
    1    5 6 8 9   0 1 3 4   2               position  0  1  2  2  3
    2    5 6 7     0 1 2     3               owner     0  0  0  1  1

The decoder runs on the nodes as if they were one sequence. Attention alone must know of the tree: the nodes
that a row owns are its queries, and its path gives its keys. So node 3 sees the nodes 0, 1 and 3, but not 2.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from freshper.policy.attention import AttentionLayout, Ints
from freshper.policy.vision import Vision


class ModelInputs(NamedTuple):
    """What the decoder needs to know of some tokens, without padding."""

    tokens: Ints  # (tokens,)
    positions: Ints  # (axes, tokens), with one axis except in Qwen-VL, which has three
    is_image: NDArray[np.bool_]  # (tokens,); a placeholder that the policy wrote is no image
    images: Sequence[bytes] = ()  # PNG files


class Row(NamedTuple):
    """One sequence that goes into a tree."""

    inputs: ModelInputs
    image_starts: Ints  # (images,) the index of each picture's first placeholder
    history: int = 0
    """Rows that continue different histories in a KV cache share no nodes."""

    def suffix(self, start: int) -> ModelInputs:
        """Return the inputs from the token at `start` on."""
        tokens, positions, is_image, images = self.inputs
        skipped = int(self.image_starts.searchsorted(start)) if images else 0
        return ModelInputs(tokens[start:], positions[:, start:], is_image[start:], images[skipped:])


@dataclass(frozen=True)
class PrefixTree:
    """Nodes are numbered row by row, in `prefix_order`. A row owns the nodes that no earlier row has."""

    nodes: ModelInputs
    paths: Ints  # (rows, longest) each token's node; past a row's end, any node
    lengths: Ints  # (rows,)
    shared: Ints  # (rows,) how many of a row's first tokens belong to other rows

    @property
    def last_nodes(self) -> Ints:
        return self.paths[np.arange(len(self.paths)), self.lengths - 1]

    @property
    def owners(self) -> Ints:
        """The rows that own at least one node, in the order of their nodes."""
        rows = np.flatnonzero(self.shared < self.lengths)
        return rows[np.argsort(self.last_nodes[rows])]

    def attention_layout(self) -> AttentionLayout:
        rows = self.owners
        lengths = self.lengths[rows]
        is_real = np.arange(self.paths.shape[1]) < lengths[:, None]
        return AttentionLayout(
            query_counts=lengths - self.shared[rows], key_counts=lengths, key_index=self.paths[rows][is_real]
        )


def make_row(
    tokens: NDArray[np.integer],
    is_prompt: NDArray[np.bool_] | bool,
    images: Sequence[bytes],
    vision: Vision | None,
) -> Row:
    """Find the pictures among a sequence's tokens, and number its positions from 0."""
    ids = tokens.astype(np.int64)
    if vision is None:
        inputs = ModelInputs(ids, positions=np.arange(len(ids))[None], is_image=np.zeros(len(ids), bool))
        return Row(inputs, image_starts=np.zeros(0, np.int64))
    is_image = (ids == vision.placeholder) & is_prompt
    sizes = np.array([vision.shape(png).placeholders for png in images], np.int64)
    inputs = ModelInputs(ids, vision.positions(is_image, images), is_image, images)
    return Row(inputs, image_starts=np.flatnonzero(is_image)[sizes.cumsum() - sizes])


def prefix_order(rows: Sequence[Row]) -> tuple[Ints, Ints]:
    """Sort rows so that those with a common prefix are neighbours.

    Return the rows' indices in that order, and how many tokens each shares with the row before it.
    """
    lengths = np.array([len(row.inputs.tokens) for row in rows])
    # A row's key is its history and then its tokens, plus 1 so that they differ from the padding.
    keys = np.zeros((len(rows), 1 + lengths.max()), np.int64)
    image_ids: dict[bytes, int] = {}
    for key, row, length in zip(keys, rows, lengths, strict=True):
        key[0] = row.history
        key[1 : 1 + length] = 1 + row.inputs.tokens
        # Different pictures have the same placeholders, so the first of these becomes a negative id.
        for start, png in zip(row.image_starts, row.inputs.images, strict=True):
            key[1 + start] = image_ids.setdefault(png, -1 - len(image_ids))
    order = np.array(sorted(range(len(rows)), key=lambda index: keys[index].tobytes()))
    is_common = np.logical_and.accumulate(keys[order[1:]] == keys[order[:-1]], axis=1)
    shared = np.append(0, is_common[:, 1:].sum(1))
    return order, np.minimum(shared, lengths[order])


def build_tree(rows: Sequence[Row]) -> PrefixTree:
    order, shared = prefix_order(rows)
    suffixes = [rows[index].suffix(start) for index, start in zip(order, shared.tolist(), strict=True)]
    nodes = ModelInputs(
        tokens=np.concatenate([suffix.tokens for suffix in suffixes]),
        positions=np.concatenate([suffix.positions for suffix in suffixes], axis=1),
        is_image=np.concatenate([suffix.is_image for suffix in suffixes]),
        images=[png for suffix in suffixes for png in suffix.images],
    )
    lengths = np.array([len(row.inputs.tokens) for row in rows])
    columns = np.arange(lengths.max())
    is_owned = (columns >= shared[:, None]) & (columns < lengths[order, None])  # (rows, longest)
    paths = np.zeros(is_owned.shape, np.int64)
    paths[is_owned] = np.arange(len(nodes.tokens))
    # A token that a row does not own belongs to the nearest earlier row that owns its column.
    paths = np.maximum.accumulate(paths, axis=0)
    unsorted = np.argsort(order)
    return PrefixTree(nodes, paths[unsorted], lengths, shared[unsorted])
