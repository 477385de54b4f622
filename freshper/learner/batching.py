"""Cuts a batch into micro-batches under a budget of computed tokens, equally many for every rank."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from freshper.policy.network import ForwardInputs, Policy
from freshper.policy.tree import Ints, TokenRow, lay_out, merge, prefix_order
from freshper.ranks import Ranks
from freshper.trajectory import Trajectory

_SHARED_DISCOUNT = 8  # a row still gathers the keys of the tokens that it shares, which takes some memory


@dataclass(frozen=True)
class MicroBatch:
    rows: list[int]
    """Numbers in the batch. A rank that has run out gets none."""
    episodes: list[Trajectory]
    """Those rows, or else one episode to idle on: ZeRO hangs unless all ranks keep in step."""
    inputs: ForwardInputs
    answers: Ints
    """For each sampled token, episode by episode, its place in the prediction."""


def micro_batches(
    batch: Sequence[Trajectory], numbers: Sequence[int], policy: Policy, budget: int, ranks: Ranks
) -> list[MicroBatch]:
    """One rank's share of the episodes with these `numbers`."""
    if not numbers:
        return []
    episodes = [batch[number] for number in numbers]
    rows = [lay_out(e.tokens[:-1], ~e.is_action[:-1], e.images, policy.vision) for e in episodes]
    shortest = [int(np.argmin([len(episode.tokens) for episode in episodes]))]
    mine = []
    for share in plan(rows, budget if policy.packs else 0, ranks.size)[ranks.rank]:
        members = [episodes[n] for n in share or shortest]
        inputs, answers = _ask(members, [rows[n] for n in share or shortest])
        mine.append(MicroBatch([numbers[n] for n in share], members, inputs, answers))
    return mine


def plan(rows: Sequence[TokenRow], budget: int, ranks: int) -> list[list[list[int]]]:
    """Row numbers, by rank and micro-batch, with common prefixes together. Some micro-batches are empty."""
    order, shared = prefix_order(rows)
    lengths = np.array([len(rows[number].inputs.tokens) for number in order])
    costs = np.maximum(lengths - shared, lengths // _SHARED_DISCOUNT * (shared < lengths))
    middles = costs.cumsum() - costs / 2
    edges = middles.searchsorted(costs.sum() * np.arange(1, ranks) / ranks).tolist()
    plans = []
    for start, last in zip([0, *edges], [*edges, len(rows)], strict=True):
        batches = []
        while start < last:
            totals = lengths[start] + costs[start + 1 : last].cumsum()
            end = start + 1 + int(totals.searchsorted(budget, "right"))
            if end < last:
                # Give up as much as half of the rows, to cut where the least is shared.
                end -= int(shared[end : (start + end) // 2 : -1].argmin())
            batches.append(order[start:end].tolist())
            start = end
        plans.append(batches)
    most = max(map(len, plans))
    return [batches + [[] for _ in range(most - len(batches))] for batches in plans]


def _ask(episodes: Sequence[Trajectory], rows: Sequence[TokenRow]) -> tuple[ForwardInputs, Ints]:
    tree = merge(rows)
    before = [path[np.flatnonzero(e.is_action) - 1] for path, e in zip(tree.paths, episodes, strict=True)]
    actions = np.concatenate([episode.tokens[episode.is_action] for episode in episodes])
    pairs, answers = np.unique(np.concatenate(before) << 32 | actions, return_inverse=True)
    return ForwardInputs(tree, pairs >> 32, pairs & 0xFFFFFFFF), answers
