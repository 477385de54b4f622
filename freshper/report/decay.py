"""The conditions under which a study sets FreshPER's decay against none."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from freshper.report.arm import Arm
from freshper.report.statistics import Estimate, paired_estimate, shared_seeds
from freshper.report.study import Setting
from freshper.report.values import Values

AGE_KEYS = ("iterations", "capacity", "replay_updates")  # they decide how old replayed episodes get


class Condition(NamedTuple):
    """FreshPER at τ = ∞, and the finished arms that differ from it only in their decay."""

    setting: Setting
    undecayed: Arm
    fixed: list[Arm]  # by τ
    automatic: Arm | None

    @property
    def decaying(self) -> list[Arm]:
        return [*self.fixed, *filter(None, [self.automatic])]

    @property
    def values(self) -> Values:
        return self.setting.swept | self.undecayed.swept

    @property
    def task_values(self) -> Values:
        return {key: value for key, value in self.values.items() if key not in AGE_KEYS}

    @property
    def age(self) -> float:
        return mean_age(self.undecayed)

    @property
    def at_default_tau(self) -> Arm | None:
        """Chosen among the planned arms, so None while that one has no finished run."""
        planned = _alike(self.setting, self.undecayed, "freshper")
        return arm if planned and (arm := self.setting.nearest_default(planned)) in self.fixed else None

    @property
    def best_fixed(self) -> Arm | None:
        """Picked on these very runs, which flatters it."""
        return max(self.fixed, key=lambda arm: self.gain(arm).mean, default=None)

    def gain(self, arm: Arm) -> Estimate:
        return paired_estimate(arm, self.undecayed)


def mean_age(arm: Arm) -> float:
    """Over all that the arm replayed."""
    drifts = arm.drifts
    return float(np.average([drift.age for drift in drifts], weights=[drift.draws for drift in drifts]))


def conditions_by_task(settings: Sequence[Setting]) -> list[list[Condition]]:
    """Those of a task differ only in `AGE_KEYS`, and run from the youngest replayed data to the oldest."""
    tasks = defaultdict(list)
    for setting in settings:
        for arm in setting.arms_of("freshper"):
            if arm.tau == math.inf and arm.drifts and (one := _condition(setting, arm)).decaying:
                tasks[setting.spec.env, repr(one.task_values)].append(one)
    return [sorted(own, key=lambda one: one.age) for own in tasks.values()]


def _condition(setting: Setting, undecayed: Arm) -> Condition:
    fixed, automatic = (
        [arm for arm in _alike(setting, undecayed, method) if shared_seeds(arm, undecayed)]
        for method in ("freshper", "freshper_auto")
    )
    return Condition(setting, undecayed, fixed, next(iter(automatic), None))


def _alike(setting: Setting, undecayed: Arm, method: str) -> list[Arm]:
    return [a for a in setting.arms_of(method) if a.changes == undecayed.changes and a is not undecayed]
