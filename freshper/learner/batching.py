"""Cuts a batch into padded micro-batches under a token budget, equally many for every rank."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from freshper.policy.network import Inputs, Policy
from freshper.trajectory import Trajectory


@dataclass(frozen=True)
class MicroBatch:
    inputs: Inputs
    predicts_action: Tensor  # (rows, length)
    actions: Tensor  # (sampled tokens,) row by row


def plan(lengths: Sequence[int], budget: int, ranks: int) -> list[list[list[int]]]:
    """Row numbers, by rank and micro-batch. A rank with less to do gets empty micro-batches."""
    longest_first = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    plans = []
    for rank in range(ranks):
        batches: list[list[int]] = []
        for row in longest_first[rank::ranks]:
            if batches and (len(batches[-1]) + 1) * lengths[batches[-1][0]] <= budget:
                batches[-1].append(row)
            else:
                batches.append([row])
        plans.append(batches)
    most = max(map(len, plans))
    return [batches + [[] for _ in range(most - len(batches))] for batches in plans]


def collate(rows: Sequence[Trajectory], policy: Policy, device: torch.device) -> MicroBatch:
    """Padding goes on the right, where causal attention never looks, so no mask is needed."""
    layouts = [policy.layout(row.tokens, ~row.is_action, row.images) for row in rows]
    shape = len(rows), max(len(row.tokens) for row in rows)
    tokens, is_action, is_image = np.zeros(shape, np.int64), np.zeros(shape, bool), np.zeros(shape, bool)
    positions = np.tile(np.arange(shape[1]), (len(layouts[0][1]), len(rows), 1))
    for index, (row, layout) in enumerate(zip(rows, layouts, strict=True)):
        at = index, slice(len(row.tokens))
        tokens[at], is_action[at] = row.tokens, row.is_action
        is_image[at], positions[:, *at] = layout

    def without_last(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array[..., :-1]).to(device)

    images = [png for row in rows for png in row.images]
    return MicroBatch(
        Inputs(without_last(tokens), without_last(positions), without_last(is_image), images),
        predicts_action=torch.from_numpy(is_action[:, 1:]).to(device),
        actions=torch.from_numpy(tokens[is_action]).to(device),
    )
