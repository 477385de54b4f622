"""FreshPER that measures its own τ. The paper names this as future work, and the rule is ours."""

import math

import numpy as np

from freshper.methods.base import Trainer
from freshper.methods.freshper import ByReward
from freshper.replay.staleness import kl_from_birth
from freshper.trajectory import PolicyOutput, Trajectory

_DISCOUNT = 0.95  # of the sums at each replay update, so that recent draws count most
_MAX_KL = 10.0  # for one episode, or a single rare token that has been learnt would decide τ for long


class FreshPERAuto(ByReward):
    """Fits ln(ESS/n) = −age/τ through −ln(ESS/n) ≈ 2·KL, which is exact for Gaussian log-ratios.

    ESS itself hangs on a few large ratios, and would have to be pooled by age.
    """

    title, colour, marker = "FreshPER auto", "#332288", "*"

    def setup(self) -> None:
        super().setup()
        self.age = self.kl = 0.0  # discounted sums over the draws so far
        self.tau = math.inf

    def iterate(self, trainer: Trainer) -> None:
        if self.age > 0 and self.kl > 0:
            self.tau = self.age / (2 * self.kl)
        super().iterate(trainer)

    def replay(self, trainer: Trainer) -> tuple[list[Trajectory], list[PolicyOutput]]:
        now, fraction = float(trainer.step), 0.0
        if self.run.age_unit == "iterations":  # that clock stands still while updates move the policy
            per_iteration = 1 + self.keys.replay_updates
            fraction = trainer.updates % per_iteration / per_iteration
        episodes, outputs = super().replay(trainer)
        ages = [now - episode.birth + fraction for episode in episodes]
        self.age = _DISCOUNT * self.age + float(np.sum(ages))
        self.kl = _DISCOUNT * self.kl + float(np.minimum(kl_from_birth(episodes, outputs), _MAX_KL).sum())
        return episodes, outputs

    def time_constant(self) -> float:
        return self.tau

    def metrics(self) -> dict[str, float]:
        return {"replay_tau": self.tau} if math.isfinite(self.tau) else {}
