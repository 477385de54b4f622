"""Cutting a batch into micro-batches under a budget of computed tokens, equally many for every rank."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from freshper.policy.attention import Ints
from freshper.policy.network import ForwardInputs, Policy
from freshper.policy.tree import Row, build_tree, make_row, prefix_order
from freshper.ranks import Ranks
from freshper.trajectory import Trajectory

_SHARED_DISCOUNT = 8  # a row still gathers the keys of the tokens that it shares, which takes some memory


@dataclass(frozen=True)
class MicroBatch:
    indices: list[int]  # of its episodes in the batch; empty in a filler
    episodes: list[Trajectory]
    inputs: ForwardInputs
    target_index: Ints  # (sampled tokens,) each one's target in `inputs`, episode after episode

    @property
    def is_filler(self) -> bool:
        """ZeRO hangs unless all ranks keep in step, so one that has run out runs an episode at weight 0."""
        return not self.indices


def micro_batches(
    batch: Sequence[Trajectory], indices: Sequence[int], policy: Policy, budget: int, ranks: Ranks
) -> list[MicroBatch]:
    """Return this rank's share of the episodes at `indices`."""
    if not indices:
        return []
    episodes = [batch[index] for index in indices]
    # An episode's last token predicts nothing.
    rows = [make_row(one.tokens[:-1], ~one.is_action[:-1], one.images, policy.vision) for one in episodes]
    shortest = int(np.argmin([len(episode.tokens) for episode in episodes]))
    plans = plan(rows, budget if policy.is_packable else 0, ranks.size)

    result = []
    for assigned in plans[ranks.rank]:
        computed = assigned or [shortest]
        members = [episodes[row] for row in computed]
        inputs, target_index = _forward_inputs(members, [rows[row] for row in computed])
        result.append(MicroBatch([indices[row] for row in assigned], members, inputs, target_index))
    return result


def plan(rows: Sequence[Row], budget: int, ranks: int) -> list[list[list[int]]]:
    """Return the rows' indices by rank and micro-batch, with common prefixes together.

    Every rank gets about the same work and equally many micro-batches, so some of these are empty.
    """
    order, shared = prefix_order(rows)
    lengths = np.array([len(rows[index].inputs.tokens) for index in order])
    # A row costs the tokens that the row before it lacks. A repeated row costs nothing.
    costs = np.where(shared < lengths, np.maximum(lengths - shared, lengths // _SHARED_DISCOUNT), 0)
    midpoints = costs.cumsum() - costs / 2
    boundaries = midpoints.searchsorted(costs.sum() * np.arange(1, ranks) / ranks).tolist()

    plans = []
    for start, rank_end in zip([0, *boundaries], [*boundaries, len(rows)], strict=True):
        batches = []
        while start < rank_end:
            # The first row shares nothing, and is taken even if it exceeds the budget.
            totals = lengths[start] + costs[start + 1 : rank_end].cumsum()
            end = start + 1 + int(totals.searchsorted(budget, "right"))
            if end < rank_end:
                # Give up as many as half of the rows, to cut where the least is shared.
                end -= int(shared[end : (start + end) // 2 : -1].argmin())
            batches.append(order[start:end].tolist())
            start = end
        plans.append(batches)

    count = max(len(batches) for batches in plans)
    for batches in plans:
        batches.extend([] for _ in range(count - len(batches)))
    return plans


def _forward_inputs(episodes: Sequence[Trajectory], rows: Sequence[Row]) -> tuple[ForwardInputs, Ints]:
    """Return a tree with one target for each distinct node and sampled token, and each token's target."""
    tree = build_tree(rows)
    nodes, tokens = [], []
    for path, episode in zip(tree.paths, episodes, strict=True):
        actions = np.flatnonzero(episode.is_action)
        nodes.append(path[actions - 1])  # a token is predicted at the one before it
        tokens.append(episode.tokens[actions])
    # A pair is packed into one integer, since numpy finds distinct rows far more slowly.
    pairs = np.concatenate(nodes) << 32 | np.concatenate(tokens)
    distinct, target_index = np.unique(pairs, return_inverse=True)
    return ForwardInputs(tree, nodes=distinct >> 32, tokens=distinct & 0xFFFFFFFF), target_index
