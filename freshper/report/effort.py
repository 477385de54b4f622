"""What a learning curve can be drawn against."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from freshper.errors import UserError, choose
from freshper.report.arm import Arm
from freshper.report.study import Setting

# The cost of generating an episode over that of training on it: Arnal et al. (arXiv 2604.08706).
MU = 5.3


class Effort(NamedTuple):
    label: str
    weights: dict[str, float]  # of columns of curves.csv
    caption: str = ""

    def is_recorded(self, arm: Arm) -> bool:
        return all(map(arm.has_recorded, self.weights))

    def spent(self, arm: Arm) -> np.ndarray:
        """By each evaluation, in the mean over seeds."""
        return self.by_seed(arm).mean(axis=0)

    def by_seed(self, arm: Arm) -> np.ndarray:
        """Shaped (seeds, evaluations)."""
        if lacking := [column for column in self.weights if not arm.has_recorded(column)]:
            age = "by an older version" if lacking[0] == "tokens_scored" else "under format 1"
            raise UserError(
                f"curves.csv: {arm.name} has runs begun {age}, which did not record "
                f"{lacking[0]}. Use iterations, episodes, updates or tokens."
            )
        parts = [weight * arm.values(column, arm.curves) for column, weight in self.weights.items()]
        return np.sum(parts, axis=0)


EFFORTS = {
    "iterations": Effort("Iteration", {"iteration": 1}),
    "episodes": Effort("Episodes played", {"episodes": 1}),
    "updates": Effort("Updates", {"updates": 1}),
    "tokens": Effort("Tokens generated", {"tokens": 1}),
    "compute": Effort(
        "Compute (episodes)",
        {"episodes": MU, "episodes_trained": 1},
        f"Compute is μ × episodes played + episodes trained, with μ = {MU}: "
        "Arnal et al.'s figure for Qwen2.5-7B, not one measured here.",
    ),
    "total_compute": Effort(
        "Total compute (tokens)",
        {"tokens": MU, "tokens_trained": 1, "tokens_scored": 1 / 3},
        f"Total compute is {MU} × tokens generated + tokens trained + tokens only scored / 3. It counts "
        f"sampled tokens, not prompts or observations. {MU} is Arnal et al.'s figure for Qwen2.5-7B, and "
        "a third is a forward pass's share of an update; neither is measured here.",
    ),
    "seconds": Effort(
        "Seconds", {"train_seconds": 1}, "Seconds are measured on the clock, without evaluation."
    ),
}


def effort_for(settings: Sequence[Setting], typed: str, kind: str = "axis") -> str:
    """The key of `EFFORTS` that a name means in this study.

    Compute is total compute. Only a study with runs that did not record all its terms counts it in episodes.
    """
    name, arms = choose(kind, typed, EFFORTS), (arm for setting in settings for arm in setting.arms)
    if name == "compute" and all(map(EFFORTS["total_compute"].is_recorded, arms)):
        return "total_compute"
    return name
