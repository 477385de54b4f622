"""One arm minus another, seed by seed, in a setting or in the mean over several."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from freshper.errors import UserError
from freshper.report.arm import Arm
from freshper.report.effort import EFFORTS
from freshper.report.leaderboard.budget import at_budget, budget_of, common_budget, sets_of_settings
from freshper.report.leaderboard.entrants import find_arm
from freshper.report.statistics import SEEDS_FOR_INTERVAL, shared_seeds, weighted_sum
from freshper.report.study import Setting


class Pair(NamedTuple):
    setting: Setting
    arm: Arm
    other: Arm

    @property
    def obstacle(self) -> str:
        """Why the two cannot be compared. Empty if they can."""
        if len({self.arm.evaluated_at, self.other.evaluated_at} - {None}) > 1:
            return "they were evaluated at different temperatures, so set eval_temperature"
        if self.arm is self.other:
            return "both names mean the same arm, so add a value, as in 'freshper tau=10'"
        return "" if shared_seeds(self.arm, self.other) else "they have finished no seed in common"

    def budget(self, equal: str) -> float:
        """On an axis that has a leaderboard it is that table's, so that the two give one number."""
        if equal in ("episodes", "compute", "total_compute") and EFFORTS[equal].is_recorded(self.arm):
            return budget_of(self.setting, EFFORTS[equal])
        return common_budget([self.arm, self.other], EFFORTS[equal])


class Difference(NamedTuple):
    """`arm` minus `other`. `low` and `high` bound its 95% interval, and are None below three seeds."""

    setting: str  # its title, or "Mean of 3 settings"
    metric: str
    arm: str
    other: str
    seeds: int  # that both arms finished; over settings, the fewest in any
    mean: float
    low: float | None
    high: float | None


def difference(pairs: Sequence[Pair], equal: str) -> Difference:
    """Over several settings it is in success, which has one scale, and each has the same weight."""
    first = pairs[0].setting
    metric = "success" if pairs[1:] else first.spec.metric
    samples = []
    for pair in pairs:
        arms = pair.arm, pair.other
        ours, theirs = (at_budget(arm, metric, EFFORTS[equal], pair.budget(equal)) for arm in arms)
        samples.append(np.array([ours[seed] - theirs[seed] for seed in shared_seeds(*arms)]))
    total = weighted_sum(samples, [1 / len(samples)] * len(samples))
    low, high = (None if total.margin is None else total.mean + side * total.margin for side in (-1, 1))
    title = f"Mean of {len(pairs)} settings" if pairs[1:] else first.full_title
    arm, other = _name([pair.arm for pair in pairs]), _name([pair.other for pair in pairs])
    return Difference(title, metric, arm, other, min(map(len, samples)), total.mean, low, high)


def _name(arms: Sequence[Arm]) -> str:
    return arms[0].identifier if len({arm.identifier for arm in arms}) == 1 else arms[0].method


def find_pairs(settings: Sequence[Setting], arm: str, other: str) -> list[Pair]:
    """In every setting where both arms have a finished run, whether or not they can be compared there."""
    found = zip(settings, find_arm(settings, arm), find_arm(settings, other), strict=True)
    pairs = [Pair(setting, ours, theirs) for setting, ours, theirs in found if ours and theirs]
    if all(pair.obstacle for pair in pairs):
        reason = pairs[0].obstacle if pairs else "no setting has a finished run of both"
        raise UserError(f"cannot compare '{arm}' with '{other}': {reason}.")
    return pairs


def differences(pairs: Sequence[Pair], equal: str) -> list[Difference]:
    """In each setting and, last, over them all. Settings with too few seeds count only if all are such."""
    pairs = [pair for pair in pairs if not pair.obstacle]
    pooled = [
        pair for pair in pairs if len(shared_seeds(pair.arm, pair.other)) >= SEEDS_FOR_INTERVAL
    ] or pairs
    sets = sets_of_settings([pair.setting for pair in pooled], [range(len(pooled))])
    groups = [[pair] for pair in pairs] + [[pooled[place] for place in own] for own in reversed(sets)]
    return [difference(group, equal) for group in groups]
