"""Reads runs where they have all spent the same."""

from collections.abc import Iterable, Sequence

import numpy as np

from freshper.report.effort import Effort
from freshper.report.study import Arm


def common_budget(arms: Iterable[Arm], effort: Effort) -> float:
    """The most that every run has spent, so that none is extrapolated."""
    return min(float(effort.by_seed(arm)[:, -1].min()) for arm in arms)


def at_budget(arm: Arm, metric: str, effort: Effort, budget: float) -> dict[int, float]:
    """By seed: the value on the line between the two evaluations around `budget`."""
    runs = zip(arm.curves, effort.by_seed(arm), arm.values(metric, arm.curves), strict=True)
    return {seed: float(np.interp(budget, spent, values)) for seed, spent, values in runs}


def sets_of_settings(places: Iterable[Sequence[int]]) -> list[tuple[int, ...]]:
    """Each distinct set of several settings, the largest first. Only a shared set gives comparable means."""
    return sorted(dict.fromkeys(tuple(own) for own in places if len(own) > 1), key=len, reverse=True)
