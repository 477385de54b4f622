import numpy as np
import pytest
from support import spec_for, trainer_for, trajectory

from freshper.ranks import Ranks
from freshper.training.counts import Counts
from freshper.training.reuse import Reuse
from freshper.trajectory import PolicyOutput

TOKENS = 10


def automatic_taus(true_taus, seed, age_unit="updates", outlier_at=None):
    """The method's own parts, on a policy whose ESS/n is exp(−age/τ): its log-ratios are Gaussian."""
    spec = spec_for(
        "any", method="freshper_auto", seed=seed, batch_size=32, iterations=len(true_taus), age_unit=age_unit
    )
    reuse, counts, rng, taus = Reuse(spec, Ranks(), None), Counts(), np.random.default_rng(seed), []
    zeros = np.zeros(TOKENS, np.float32)
    fresh = [trajectory(replies=[(7,) * TOKENS], rewards=[1], advantages=zeros)] * spec.batch_size
    for true_tau in true_taus:
        counts.iteration += 1
        counts.played(fresh)
        reuse.begin(counts)
        counts.updated(fresh)
        reuse.keep(fresh, [PolicyOutput(zeros, zeros)] * len(fresh), counts)
        for _ in range(reuse.updates(counts.iteration)):
            batch = reuse.draw(counts)
            variances = [(counts.updates - entry.id // 32 * 3) / true_tau / TOKENS for entry in batch.entries]
            counts.updated(batch.episodes)
            seen = [PolicyOutput(rng.normal(-v / 2, v**0.5, TOKENS), zeros) for v in variances]
            seen[0].logprobs[0] += 12 * (counts.updates == outlier_at)
            reuse.review(batch, seen, counts)
        taus.append(reuse.metrics().get("replay_tau"))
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
    chances = trainer.reuse.store.buffer.probabilities(step=9)
    assert chances[0] / chances[-1] == pytest.approx(np.exp(-0.6 * 6 / row["replay_tau"]))
    assert chances[0] / chances[-1] < 0.99
