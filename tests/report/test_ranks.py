"""The rule that tells arms apart, on simulated seeds whose truth is known."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT

from freshper.analysis.statistics import ERROR_RATE, beats, rank_ranges, tie_letters

TRIALS = 300
SIMULATION = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/ties.py")))


@pytest.mark.parametrize(
    "noise", ["Normal", "Every fourth arm is five times as noisy", "Half of all runs collapse"]
)
def test_sixteen_equal_arms_are_seldom_told_apart(noise):
    assert SIMULATION.share_separated(noise, (16, 1, 5), TRIALS) <= ERROR_RATE


@pytest.mark.slow
@pytest.mark.parametrize("noise", SIMULATION.EQUAL_ARMS)
def test_the_error_rate_holds_for_other_noise_and_other_studies(noise):
    shares = [SIMULATION.share_separated(noise, shape) for shape in SIMULATION.SHAPES]
    assert max(shares) <= ERROR_RATE


def test_the_ranges_hold_the_true_ranks_and_equal_leaders_stay_tied():
    random, truth, wrong = np.random.default_rng(1), np.r_[9, 9, 9, np.linspace(8, 0, 13)], 0
    for _ in range(TRIALS):
        wins = beats(truth[:, None, None] + random.normal(size=(16, 1, 5)))
        missed = any(not best <= rank <= worst for rank, (best, worst) in enumerate(rank_ranges(wins), 1))
        wrong += missed or wins[:3, :3].any()
        assert wins[0, -1]
    assert wrong / TRIALS <= ERROR_RATE


@pytest.mark.parametrize(("settings", "gap"), [(1, 5), (3, 3)])
def test_a_real_gap_makes_a_winner(settings, gap):
    assert SIMULATION.share_won(gap, (16, settings, 5), 100) >= 0.9


def test_two_arms_of_equal_spread_get_students_test():
    seeds = np.array([-1.0, 0, 1])  # the difference's standard error is √(2/3), and t(4) is 2.7764
    assert [beats([[seeds + gap], [seeds]])[0, 1] for gap in (2.266, 2.268)] == [False, True]


def test_arms_without_any_noise_are_tied_only_if_they_are_level():
    assert rank_ranges(beats([[np.full(3, value)] for value in (0.3, 0.1 + 0.2, 0)])) == [
        (1, 2),
        (1, 2),
        (3, 3),
    ]


def test_arms_share_a_letter_exactly_if_they_are_tied():
    random = np.random.default_rng(3)
    for _ in range(20):
        means, margins = -np.sort(-random.random(12)), random.random(12) / 4
        wins = np.subtract.outer(means, means) > np.add.outer(margins, margins)
        letters = tie_letters(wins)
        shared = [[bool(set(one) & set(other)) for other in letters] for one in letters]
        assert np.array_equal(shared, ~(wins | wins.T)) and letters[0][0] == "a"
