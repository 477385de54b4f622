import pytest
from timed_runs import add_timed


def test_the_cost_of_an_update_is_the_worked_one(study):
    add_timed(study, "on_policy", 0.5, seconds=3)
    # Three samplers work 2 of 2.5 seconds, and two ranks make four updates in the other 2.
    add_timed(study, "fifo", 0.5, seconds=2.5, samplers=3, ranks=2, ratio=4, busy=2, waiting=0.5)
    study.report()
    [row] = study.rows("tables/async.csv")
    expected = {
        "samplers": 3,
        "ranks": 2,
        "replay_ratio": 4,
        "sampler_idle": 0.2,
        "learner_idle": 0.2,
        "mu": 6,
    }
    expected |= {"cost": (5 * 2.5 / 4) / 3, "formula": 2.5 / 7, "reference": 2.5 / 6.3}
    assert {name: float(row[name]) for name in expected} == pytest.approx(expected)


def test_without_a_synchronous_baseline_there_is_no_cost(study):
    add_timed(study, "on_policy", 0.5, seconds=3, samplers=1, busy=2, waiting=1)
    study.report()
    assert [(row["cost"], row["mu"]) for row in study.rows("tables/async.csv")] == [("", "1")]
