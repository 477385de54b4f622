import json
import math

import pytest
from drawn import map_cells
from scipy import stats

from freshper.analysis.claims import CLAIMS

DEFAULTS = {"iterations": 4, "capacity": 5000, "replay_updates": 2, "alpha": 0.6}
FLAT = [0.5, 0.5, 0.5]


def add(study, tau, finals, bins=((10, 100, 0.5),), **swept):
    """None is the automatic τ. A bin is an age, its draws and their ESS/n."""
    spec = DEFAULTS | swept | {"format": 2, "swept": swept}
    rows = [{"iteration": 4, "age": a, "draws": n, "ess": ess, "kl": 1, "clipped": 0} for a, n, ess in bins]
    for seed, final in enumerate(finals):
        curve = [] if final is None else [0.2] * (spec["iterations"] // 2) + [final]
        folder = study.add("freshper" if tau else "freshper_auto", curve, tau=tau, seed=seed, **spec)
        if curve:
            (folder / "staleness.json").write_text(json.dumps({"format": 1, "bins": rows}))


def assess(study, key):
    return next(claim for claim in CLAIMS if claim.key == key).assess(study.analysis())


def test_the_map_has_each_paired_gain_under_its_condition_and_tau(study, figures):
    add(study, math.inf, [0.4, 0.5, 0.6], [(900, 100, 0.1)], capacity=64)  # order follows what was measured
    add(study, 20, [0.5, 0.61, 0.72], capacity=64)
    add(study, None, [0.6, 0.4, 0.2], capacity=64)
    add(study, math.inf, FLAT, iterations=8)
    add(study, 100, [0.3, 0.31, 0.32], iterations=8)
    study.report()
    gains = figures["decay"].axes[0]
    assert [tick.get_text() for tick in gains.get_yticklabels()] == ["8 / 5000", "4 / 64"]
    assert gains.yaxis_inverted()
    narrow, wide = (stats.t.ppf(0.975, 2) * stats.sem(own) for own in ([0, 0.01, 0.02], [0.2, -0.1, -0.4]))
    assert {place: (text.get_text(), text.get_fontweight()) for place, text in map_cells(gains).items()} == {
        ("20", "4 / 64"): (f"+0.110\n±{narrow:.3f}", "bold"),
        ("auto", "4 / 64"): (f"−0.100\n±{wide:.3f}", "normal"),
        ("100", "8 / 5000"): (f"−0.190\n±{narrow:.3f}", "bold"),
    }
    assert "Where decay helps" in study.text("report.html").partition('id="figures"')[2]


def test_ess_is_that_without_decay_weighted_by_draws(study, figures):
    bins = [(0, 500, 1), (1, 100, 0.9), (3, 300, 0.5), (4, 50, 0.4), (15.9, 15, 1), (64, 16, 0.1)]
    add(study, math.inf, FLAT, bins)
    add(study, 20, FLAT, [(1, 100, 0.01)])
    study.report()
    shown = {age: text.get_text() for (age, _), text in map_cells(figures["decay"].axes[1]).items()}
    assert shown == {"1+": "0.60", "4+": "0.40", "64+": "0.10"}


def test_the_table_sets_the_automatic_tau_against_the_best_fixed_one(study):
    add(study, math.inf, FLAT, [(10, 300, 1), (50, 100, 1)])
    add(study, 20, [0.6] * 3)
    add(study, 100, [0.55] * 3)
    add(study, None, [0.57] * 3)
    study.tables()
    rows = study.rows("tables/decay.csv")
    assert [(row["arm"], row["other"], float(row["gain"]), float(row["age"])) for row in rows] == [
        ("freshper tau=20", "freshper tau=inf", 0.1, 20),
        ("freshper tau=100", "freshper tau=inf", 0.05, 20),
        ("freshper_auto", "freshper tau=inf", 0.07, 20),
        ("freshper_auto", "freshper tau=20", -0.03, 20),
    ]


def test_the_table_gives_the_mean_age_of_what_each_arm_replayed_if_it_was_measured(study):
    add(study, math.inf, FLAT, [(900, 100, 1)])
    add(study, 20, FLAT, [(4, 300, 1), (40, 100, 1)])
    add(study, 100, FLAT, [])
    add(study, None, FLAT, [(70, 100, 1)])
    study.tables()
    ages = [row["arm_age"] for row in study.rows("tables/decay.csv")]
    assert [age and float(age) for age in ages] == [13, "", 70, 70]
    assert "| τ = 20 − no decay | 3 | +0.000±0.000 | 13 |" in study.text("tables/decay.md")


def test_arms_that_differ_in_more_than_decay_are_not_compared(study):
    add(study, math.inf, FLAT)
    add(study, 20, FLAT, capacity=64)
    add(study, None, FLAT, replay_updates=8)
    assert "decay" not in study.tables()


def test_a_key_that_leaves_ages_alone_makes_another_map_and_no_verdict(study, figures):
    for swept in ({}, {"alpha": 1.0}):
        add(study, math.inf, FLAT, **swept)
        add(study, 100, [0.7, 0.71, 0.72], **swept)
    study.report()
    assert len(figures["decay"].axes) == 4
    assert assess(study, "D1").verdict == "not tested"


def test_runs_of_different_lengths_are_paired_by_seed(study):
    add(study, math.inf, FLAT)
    add(study, 100, [0.3, 0.5, 0.7])
    add(study, math.inf, FLAT, [(900, 100, 0.1)], iterations=8)
    add(study, 100, [0.4, 0.6, 0.8], iterations=8)
    overall = assess(study, "D2").overall
    assert (overall.low.item(), overall.high.item()) == pytest.approx((0.1, 0.1))


def test_no_other_tau_is_judged_while_the_default_is_unfinished(study):
    for swept, age in (({}, 900), ({"capacity": 64}, 2)):
        add(study, math.inf, FLAT, [(age, 100, 0.1)], **swept)
        add(study, 20, [0.7, 0.71, 0.72], **swept)
        add(study, 100, [None] * 3, **swept)
    assert assess(study, "D1").verdict == "not tested"
