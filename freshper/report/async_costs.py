"""What a run costs when some of its devices only generate, counting the time that each one waits."""

import numpy as np

from freshper.report.arm import Arm, least_changed
from freshper.report.effort import Effort
from freshper.report.methods import BASELINE
from freshper.report.study import Setting


class _DeviceTime(Effort):
    def by_seed(self, arm: Arm) -> np.ndarray:
        return sum(split(arm)) * super().by_seed(arm)


DEVICE_TIME = _DeviceTime("Device seconds", {"train_seconds": 1})


def split(arm: Arm) -> tuple[int, int]:
    """How many processes generate, and how many train."""
    return arm.spec.samplers or 0, arm.spec.ranks or 1


def synchronous_baseline(setting: Setting) -> Arm | None:
    arms = [
        arm for arm in setting.arms_of(BASELINE) if arm.curves and not (arm.spec.lag or arm.spec.samplers)
    ]
    return least_changed(arms) if arms and all(map(DEVICE_TIME.is_recorded, arms)) else None


def asynchronous_arms(setting: Setting) -> list[Arm]:
    return [
        arm
        for arm in setting.arms
        if arm.curves and arm.spec.samplers and arm.has_recorded("time_learner_idle")
    ]


def total(arm: Arm, column: str) -> np.ndarray:
    """For each seed, at the end of its run."""
    return arm.values(column, arm.curves)[:, -1]


def seconds_per_update(arm: Arm) -> np.ndarray:
    return DEVICE_TIME.by_seed(arm)[:, -1] / total(arm, "updates")


def idle_shares(arm: Arm) -> tuple[float, float]:
    """Of the samplers' time, and of the learner's."""
    seconds = total(arm, "train_seconds").sum()
    busy, idle = (total(arm, column).sum() / seconds for column in ("time_sampler_busy", "time_learner_idle"))
    return 1 - min(1, busy), idle


def best_balanced(arms: list[Arm]) -> Arm:
    """The one whose devices wait least, as in the FIFO paper, where none does. Blind to success."""
    return min(arms, key=lambda arm: float(np.average(idle_shares(arm), weights=split(arm))))


def measured_mu(arm: Arm) -> float:
    """The device time to generate an episode, over that to train on one."""
    samplers, ranks = split(arm)
    generating = samplers * total(arm, "time_sampler_busy").sum() / total(arm, "episodes").sum()
    working = (total(arm, "train_seconds") - total(arm, "time_learner_idle")).sum()
    return float(generating / (ranks * working / total(arm, "episodes_trained").sum()))
