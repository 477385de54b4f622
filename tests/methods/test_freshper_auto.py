import numpy as np
import pytest
from support import spec_for, trainer_for, trajectory

from freshper.trajectory import PolicyOutput

TOKENS = 10
ZEROS = np.zeros(TOKENS, np.float32)


class Drifting:
    """A trainer whose policy has an ESS/n of exp(−age/τ): its log-ratios are Gaussian."""

    def __init__(self, seed, age_unit, outlier_at):
        self.random, self.age_unit, self.outlier_at = np.random.default_rng(seed), age_unit, outlier_at
        self.iteration = self.updates = 0

    @property
    def step(self):
        return getattr(self, self.age_unit.replace("iterations", "iteration"))

    def collect(self):
        return [trajectory(replies=[(7,) * TOKENS], rewards=[1], version=self.updates, birth=self.step)] * 32

    def update(self, episodes, weights=None):
        variances = [(self.updates - episode.version) / self.true_tau / TOKENS for episode in episodes]
        self.updates += 1
        outputs = [PolicyOutput(self.random.normal(-v / 2, v**0.5, TOKENS), ZEROS) for v in variances]
        outputs[0].logprobs[0] += 12 * (self.updates == self.outlier_at)
        return outputs


def automatic_taus(true_taus, seed, age_unit="updates", outlier_at=None):
    keys = {"seed": seed, "batch_size": 32, "iterations": len(true_taus), "age_unit": age_unit}
    method, taus = spec_for("any", method="freshper_auto", **keys).parts().method, []
    trainer = Drifting(seed, age_unit, outlier_at)
    method.setup()
    for trainer.iteration, trainer.true_tau in enumerate(true_taus, 1):
        method.iterate(trainer)
        taus.append(method.metrics().get("replay_tau"))
    return taus


@pytest.mark.parametrize("true_tau", [3, 30, 1000])
def test_a_known_rate_of_drift_is_found_within_a_fifth(true_tau):
    for seed in range(3):
        assert automatic_taus([true_tau] * 40, seed)[20:] == pytest.approx([true_tau] * 20, rel=0.2)


def test_the_clock_does_not_change_the_rate():
    assert automatic_taus([3] * 40, 0, "iterations")[20:] == pytest.approx([1] * 20, rel=0.2)


def test_one_wild_token_does_not_decide_tau():
    assert automatic_taus([30] * 40, 0, outlier_at=90)[20:] == pytest.approx([30] * 20, rel=0.2)


def test_a_change_of_rate_is_followed():
    taus = automatic_taus([100] * 30 + [10] * 50, seed=0)
    assert taus[0] is None and (taus[29], taus[-1]) == pytest.approx((100, 10), rel=0.2)


def test_the_buffer_decays_with_the_measured_tau(text_model):
    trainer = trainer_for(text_model, method="freshper_auto", priority="constant", learning_rate=2e-3)
    row = [trainer.iterate() for _ in range(3)][-1]
    chances = trainer.parts.method.buffer.probabilities(step=9)
    assert chances[0] / chances[-1] == pytest.approx(np.exp(-0.6 * 6 / row["replay_tau"]))
    assert chances[0] / chances[-1] < 0.99
