"""Rows of tokens as a prefix tree, so that what several rows begin with is computed once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from freshper.policy.attention import Ints, KeyLayout
from freshper.policy.vision import Vision


class TokenRun(NamedTuple):
    """One unpadded run of tokens."""

    tokens: Ints
    positions: Ints  # (axes, tokens)
    is_image: NDArray[np.bool_]  # a placeholder that the policy wrote is no image
    images: Sequence[bytes] = ()


class TokenRow(NamedTuple):
    inputs: TokenRun
    opens_image: Ints  # the place of each picture's first placeholder
    history: int = 0
    """Rows that continue different histories share nothing."""


@dataclass(frozen=True)
class Tree:
    """Nodes are numbered row by row in prefix order. A row owns those that no earlier row has."""

    nodes: TokenRun
    paths: Ints  # (rows, longest) each token's node; beyond a row's end, any node
    lengths: Ints  # (rows,)
    shared: Ints  # (rows,) how many of a row's first tokens other rows own

    @property
    def last_nodes(self) -> Ints:
        return self.paths[np.arange(len(self.paths)), self.lengths - 1]

    @property
    def owners(self) -> Ints:
        """The rows that own any node, in the order of their nodes."""
        rows = np.flatnonzero(self.shared < self.lengths)
        return rows[np.argsort(self.last_nodes[rows])]

    def layout(self) -> KeyLayout:
        """A row's own nodes are its queries, and its whole path gives its keys."""
        rows = self.owners
        lengths = self.lengths[rows]
        is_real = np.arange(self.paths.shape[1]) < lengths[:, None]
        return KeyLayout(lengths - self.shared[rows], lengths, self.paths[rows][is_real])


def lay_out(
    tokens: NDArray[Any], is_prompt: NDArray[np.bool_] | bool, images: Sequence[bytes], vision: Vision | None
) -> TokenRow:
    """Find the pictures among the tokens, and count positions from 0."""
    tokens = tokens.astype(np.int64)
    if vision is None:
        return TokenRow(
            TokenRun(tokens, np.arange(len(tokens))[None], np.zeros(len(tokens), bool)), tokens[:0]
        )
    is_image = (tokens == vision.placeholder) & is_prompt
    sizes = np.array([vision.outline(png).placeholders for png in images], np.int64)
    inputs = TokenRun(tokens, vision.positions(is_image, images), is_image, images)
    return TokenRow(inputs, np.flatnonzero(is_image)[sizes.cumsum() - sizes])


def prefix_order(rows: Sequence[TokenRow]) -> tuple[Ints, Ints]:
    """Row numbers with common prefixes side by side, and how many tokens each shares with the one before."""
    lengths = np.array([len(row.inputs.tokens) for row in rows])
    keys = np.zeros((len(rows), 1 + lengths.max()), np.int64)
    pictures: dict[bytes, int] = {}
    for key, row, length in zip(keys, rows, lengths, strict=True):
        key[0], key[1 : 1 + length] = row.history, 1 + row.inputs.tokens
        for place, png in zip(row.opens_image, row.inputs.images, strict=True):
            key[1 + place] = pictures.setdefault(png, -1 - len(pictures))
    order = np.array(sorted(range(len(rows)), key=lambda number: keys[number].tobytes()))
    agreed = np.logical_and.accumulate(keys[order[1:]] == keys[order[:-1]], axis=1)
    return order, np.minimum(np.append(0, agreed[:, 1:].sum(1)), lengths[order])


def merge(rows: Sequence[TokenRow]) -> Tree:
    order, shared = prefix_order(rows)
    tails = [_tail(rows[number], start) for number, start in zip(order, shared.tolist(), strict=True)]
    nodes = TokenRun(
        np.concatenate([tail.tokens for tail in tails]),
        np.concatenate([tail.positions for tail in tails], axis=1),
        np.concatenate([tail.is_image for tail in tails]),
        [png for tail in tails for png in tail.images],
    )
    lengths = np.array([len(row.inputs.tokens) for row in rows])
    columns = np.arange(lengths.max())
    owned = (columns >= shared[:, None]) & (columns < lengths[order, None])
    numbers = np.zeros(owned.shape, np.int64)
    numbers[owned] = np.arange(len(nodes.tokens))
    # A token that a row does not own belongs to the nearest earlier row that owns its column.
    paths, back = np.maximum.accumulate(numbers), np.argsort(order)
    return Tree(nodes, paths[back], lengths, shared[back])


def _tail(row: TokenRow, start: int) -> TokenRun:
    tokens, positions, is_image, images = row.inputs
    skipped = int(row.opens_image.searchsorted(start)) if images else 0
    return TokenRun(tokens[start:], positions[:, start:], is_image[start:], images[skipped:])
