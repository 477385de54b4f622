"""FreshPER that measures its own τ. The paper names this as future work, and the rule is ours."""

import math

import numpy as np

from freshper.methods.base import Trainer
from freshper.methods.freshper import ByReward
from freshper.replay.staleness import kl_from_birth
from freshper.trajectory import PolicyOutput, Trajectory

_MEMORY = 0.95  # of the sums, from one update to the next
_MOST_KL = 10.0  # for one episode, or a single rare token that has been learnt would decide τ for long


class FreshPERAuto(ByReward):
    """Fits ln(ESS/n) = −age/τ through −ln(ESS/n) ≈ 2·KL, which is exact for Gaussian log-ratios.

    ESS itself hangs on a few large ratios, and would have to be pooled by age.
    """

    title, colour, marker = "FreshPER auto", "#332288", "*"

    def setup(self) -> None:
        super().setup()
        self.age = self.kl = 0.0  # fading sums over the draws so far
        self.tau = math.inf

    def iterate(self, trainer: Trainer) -> None:
        if self.age > 0 and self.kl > 0:
            self.tau = self.age / (2 * self.kl)
        super().iterate(trainer)

    def replay(self, trainer: Trainer) -> tuple[list[Trajectory], list[PolicyOutput]]:
        now, updates = float(trainer.step), 1 + self.keys.replay_updates
        # A clock of iterations stands still while their updates move the policy.
        part = trainer.updates % updates / updates if self.run.age_unit == "iterations" else 0.0
        episodes, outputs = super().replay(trainer)
        self.age = _MEMORY * self.age + float(np.sum([now - episode.birth + part for episode in episodes]))
        self.kl = _MEMORY * self.kl + float(np.minimum(kl_from_birth(episodes, outputs), _MOST_KL).sum())
        return episodes, outputs

    def time_constant(self) -> float:
        return self.tau

    def metrics(self) -> dict[str, float]:
        return {"replay_tau": self.tau} if math.isfinite(self.tau) else {}
