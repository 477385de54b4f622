"""What a learning curve can be drawn against."""

from typing import NamedTuple

import numpy as np

from freshper.errors import UserError
from freshper.report.study import Arm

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
        if not self.is_recorded(arm):
            raise UserError(
                f"curves.csv: {arm.name} has runs begun under format 1, which did not record "
                f"{list(self.weights)[-1]}. Draw against iterations, episodes, updates or tokens."
            )
        parts = [weight * arm.values(column, arm.curves) for column, weight in self.weights.items()]
        return np.sum(parts, axis=0).mean(axis=0)


EFFORTS = {
    "iterations": Effort("Iteration", {"iteration": 1}),
    "episodes": Effort("Episodes played", {"episodes": 1}),
    "updates": Effort("Updates", {"updates": 1}),
    "tokens": Effort("Tokens generated", {"tokens": 1}),
    "compute": Effort(
        "Compute",
        {"episodes": MU, "episodes_trained": 1},
        f"Compute is μ × episodes played + episodes trained, with μ = {MU}: "
        "Arnal et al.'s figure for Qwen2.5-7B, not one measured here.",
    ),
    "seconds": Effort(
        "Seconds", {"train_seconds": 1}, "Seconds are measured on the clock, without evaluation."
    ),
}
