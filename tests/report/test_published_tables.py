"""The published tables against their frozen numbers, and their headlines worked out independently."""

import gzip
import io
import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import ROOT

from freshper.analysis.claims import CLAIMS
from freshper.analysis.differences import prediction
from freshper.analysis.leaderboard import every_arm, leaderboards
from freshper.analysis.study import LoadedStudy
from freshper.report import compare
from freshper.report.drawing import study_tables
from freshper.report.tables.comparisons import prediction_table

PUBLISHED = ROOT / "results/published"
# The text of each table's CSV file, by its path, as it was first published.
FROZEN = json.loads(gzip.decompress(Path(__file__).with_name("published_tables.json.gz").read_bytes()))
STUDIES = sorted({Path(path).parts[2] for path in FROZEN})


@cache
def study(name):
    return LoadedStudy(PUBLISHED / name)


@cache
def tables(name):
    boards = leaderboards(study(name), every_arm(study(name)))
    found = study_tables(study(name), boards, [claim.assess(study(name)) for claim in CLAIMS])
    return {key: table for key, table in found.items() if table.sections}


def records(name, table):
    return pd.DataFrame(tables(name)[table].records)


def assert_same(table, path):
    """Every frozen column is still there, with the same numbers and verdicts. Further columns are allowed."""
    frozen = pd.read_csv(io.StringIO(FROZEN[path])).drop(columns=["format", "rehearsal"], errors="ignore")
    ours = pd.read_csv(io.StringIO(pd.DataFrame(table.records).to_csv(index=False)))
    pd.testing.assert_frame_equal(
        ours[frozen.columns], frozen, check_dtype=False, rtol=0, atol=2e-8, obj=path
    )


@pytest.mark.parametrize("name", STUDIES)
def test_every_published_table_keeps_its_numbers(name):
    paths = {Path(path).stem: path for path in FROZEN if path.startswith(f"results/published/{name}/")}
    assert tables(name).keys() >= paths.keys()
    for key, path in paths.items():
        assert_same(tables(name)[key], path)


def test_the_published_prediction_keeps_its_numbers():
    studies = study("leaderboard"), study("pretrained")
    table = prediction_table(*studies, prediction(*studies))
    assert_same(table, "paper_figures/published/pretrained/beside_leaderboard/gains.csv")


def last_evaluations(name):
    curves = pd.read_csv(PUBLISHED / name / "curves.csv")
    return curves[curves.iteration == curves.groupby(["env", "arm"]).iteration.transform("max")]


def over_settings(gains):
    """Return the mean of the settings' mean gains, and the ends of Welch's interval."""
    by_setting = gains.groupby("env")
    variances = by_setting.sem() ** 2
    freedom = variances.sum() ** 2 / (variances**2 / (by_setting.size() - 1)).sum()
    mean = by_setting.mean().mean()
    return mean, *stats.t.interval(0.95, freedom, mean, np.sqrt(variances.sum()) / len(variances))


def effect(name, claim):
    [row] = records(name, "claims").query("claim == @claim").itertuples()
    return pytest.approx((row.effect, row.low, row.high), abs=1e-7)


@pytest.mark.parametrize(
    ("claim", "arm", "other"),
    [
        ("P1", "freshper tau=30", "on_policy"),
        ("P2", "per", "on_policy"),
        ("C1", "freshper tau=30", "epochs"),
        ("A1", "freshper_auto", "freshper tau=30"),
    ],
)
def test_a_headline_of_mini_follows_from_its_curves(claim, arm, other):
    finals = last_evaluations("mini").pivot_table("success", ["env", "seed"], "arm")
    gains = (finals[arm] - finals[other]).drop(["gsm8k", "cliffwalking"])
    assert over_settings(gains) == effect("mini", claim)


def test_the_effects_of_decay_follow_from_the_curves():
    last = last_evaluations("staleness").query("method != 'on_policy'")

    def success(condition, arm):
        return last.query(f"{condition} and ({arm})").set_index(["env", "seed"]).success

    oldest, youngest = "iteration == 400 and `swept.replay_updates` == 8", "`swept.capacity` == 512"
    default = "env == 'gsm8k' and tau == 100 or env == 'sokoban_simple' and tau == 10"
    old, young = (success(one, default) - success(one, "tau == inf") for one in (oldest, youngest))
    automatic = success(oldest, "method == 'freshper_auto'") - success(oldest, default)
    for claim, gains in {"D1": old, "D2": old - young, "D3": automatic}.items():
        assert over_settings(gains) == effect("staleness", claim)


@pytest.mark.parametrize(("name", "env"), [("leaderboard", "gsm8k"), ("pretrained", "needle_haystack")])
def test_the_gains_of_tuned_methods_follow_from_the_curves(name, env):
    last = last_evaluations(name).query("env == @env and not arm.str.contains('trials')")
    finals = last.pivot_table("success", "seed", "method")
    for row in records(name, "main").query("env == @env and method != 'on_policy'").itertuples():
        gains = (finals[row.method] - finals.on_policy).dropna()
        ends = row.gain_final - row.gain_final_ci95, row.gain_final + row.gain_final_ci95
        assert ends == pytest.approx(stats.ttest_1samp(gains, 0).confidence_interval(), abs=1e-7)


def test_gains_by_priority_are_over_the_same_backbone():
    last = last_evaluations("reuse").query("env == 'sokoban_simple'")
    scores = last.pivot_table("score", "seed", "arm")
    rows = records("reuse", "sweep").query("method == 'freshper'")
    assert len(rows) == 7
    for arm, backbone, gain in zip(rows.arm, rows["swept.backbone"], rows.gain_final, strict=True):
        assert gain == pytest.approx(
            (scores[arm] - scores[f"on_policy backbone={backbone}"]).mean(), abs=1e-7
        )


def test_the_costs_of_an_update_follow_from_the_curves():
    runs = last_evaluations("async_cpu")
    seconds = ((1 + runs["swept.samplers"]) * runs.train_seconds / runs.updates).groupby(runs.arm).mean()
    costs = records("async_cpu", "async").set_index("arm").cost
    assert list(costs) == pytest.approx(list(seconds[costs.index] / seconds["on_policy lag=0 samplers=0"]))


def test_compare_agrees_with_scipy_and_with_the_verdicts():
    *settings, without_controls, overall = compare(PUBLISHED / "mini", "freshper", "on_policy")
    finals = last_evaluations("mini").pivot_table("success", ["env", "seed"], "arm")
    gains = finals["freshper tau=30"] - finals["on_policy"]
    assert settings[0][-2:] == pytest.approx(stats.ttest_1samp(gains["nq_search"], 0).confidence_interval())
    assert (overall.setting, overall.mean) == ("Mean of 9 settings", pytest.approx(gains.mean()))
    assert without_controls[-3:] == effect("mini", "P1")
