"""What makes a comparison even: the same budget for every run, and the same settings for every arm."""

from collections.abc import Iterable, Sequence

import numpy as np

from freshper.report.arm import Arm
from freshper.report.effort import Effort
from freshper.report.study import Setting


def common_budget(arms: Iterable[Arm], effort: Effort) -> float:
    """The most that every run has spent, so that none is extrapolated."""
    return min(float(effort.by_seed(arm)[:, -1].min()) for arm in arms)


def budget_of(setting: Setting, effort: Effort) -> float:
    """The one at which the leaderboard reads the setting's arms."""
    return common_budget((arm for arm in setting.arms if arm.curves and effort.is_recorded(arm)), effort)


def at_budget(arm: Arm, metric: str, effort: Effort, budget: float) -> dict[int, float]:
    """By seed: the value on the line between the two evaluations around `budget`."""
    runs = zip(arm.curves, effort.by_seed(arm), arm.values(metric, arm.curves), strict=True)
    return {seed: float(np.interp(budget, spent, values)) for seed, spent, values in runs}


def sets_of_settings(settings: Sequence[Setting], places: Iterable[Sequence[int]]) -> list[tuple[int, ...]]:
    """Each distinct set of several settings, the largest first. Only a shared set gives comparable means.

    An untuned study follows the paper, so each set also comes without the paper's easy controls.
    """
    counted = {
        n for n, setting in enumerate(settings) if setting.is_tuned or setting.spec.figure != "controls"
    }
    sets = (tuple(one) for own in places for one in (own, [n for n in own if n in counted]) if len(one) > 1)
    return sorted(dict.fromkeys(sets), key=len, reverse=True)
