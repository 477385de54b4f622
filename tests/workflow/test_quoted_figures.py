"""The figures that the docs quote, against the committed curves."""

import json
import re
from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import stats
from support import ROOT

from freshper.config.spec import RunSpec
from freshper.config.study import Study
from freshper.report.claims.catalogue import CLAIMS
from freshper.report.tables.claims import claim_tables
from freshper.results.loading import load_study
from freshper.tuning.published import shipped_weights
from freshper.tuning.records import read_records

MINI = ROOT / "results/published/mini"
REUSE = ROOT / "results/published/reuse"
ASYNC = ROOT / "results/published/async_cpu"
LEADERBOARD = ROOT / "results/published/leaderboard"
TUNED_SETTINGS = ["gsm8k", "sokoban_simple", "frozenlake_vlm"]
TUNED_ROW = r"\| (`[^|]+) − (`[^|]+) \|" + r" (\S+ ± \S+) \|" * len(TUNED_SETTINGS)
PRETRAINED_ROW = r"\| (`[^|]+) − (`[^|]+) \| (\d) of 8 \| (\S+ ± \S+) \|"
PAGES = ["README.md", "docs/results.md"]
CONTROLS = ["gsm8k", "cliffwalking"]


@cache
def claims_of(study):
    """What `tables/claims.csv` holds after a redraw."""
    settings = load_study(study)
    return pd.DataFrame(claim_tables([claim.assess(settings) for claim in CLAIMS])["claims"].records)


def finals(arm):
    """Final success by setting and seed, of an arm such as `per` or `freshper` at τ = ∞."""
    method, tau = re.fullmatch(r"`(\w+)`(?: at τ = (\S+))?", arm).groups()
    curves = pd.read_csv(MINI / "curves.csv").query(f"iteration == 200 and method == '{method}'")
    curves = curves[curves.tau.isna() | (curves.tau == float((tau or "30").replace("∞", "inf")))]
    return curves.set_index(["env", "seed"]).success


def difference(arm, other):
    """The settings and the effect with Welch's interval, worked out without the report's code."""
    return across_settings((finals(arm) - finals(other)).dropna().drop(CONTROLS, errors="ignore"))


def across_settings(gains):
    by_setting = gains.groupby("env")
    variances = by_setting.sem() ** 2
    freedom = variances.sum() ** 2 / (variances**2 / (by_setting.size() - 1)).sum()
    mean = by_setting.mean().mean()
    low, high = stats.t.interval(0.95, freedom, mean, np.sqrt(variances.sum()) / len(variances))
    return str(len(variances)), f"{mean:+.3f} ({low:+.3f} to {high:+.3f})".replace("-", "−")


def with_interval(gains, places):
    half_width = stats.t.ppf(0.975, len(gains) - 1) * gains.sem()
    return f"{gains.mean():+.{places}f} ± {half_width:.{places}f}"


@pytest.mark.parametrize("page", PAGES)
def test_every_quoted_difference_follows_from_the_curves(page):
    text = (ROOT / page).read_text()
    rows = re.findall(r"\| (`[^|]+) − (`[^|]+) \| (\d+) \| ([^|]+) \|", text)
    assert len(rows) == len(re.findall(r"\d \([+−]\d", text)) >= 4
    for arm, other, *quoted in rows:
        assert tuple(quoted) == difference(arm, other), (arm, other)
    if page == "README.md":  # and it has no other figure of that kind
        tuned = len(TUNED_SETTINGS) * len(re.findall(TUNED_ROW, text)) + len(re.findall(PRETRAINED_ROW, text))
        assert len(re.findall(r"\b0\.\d{3}", text)) == 3 * len(rows) + 2 * tuned


@pytest.mark.parametrize("page", ["README.md", "docs/leaderboard.md"])
def test_every_quoted_tuned_difference_follows_from_the_curves(page):
    runs = pd.read_csv(LEADERBOARD / "curves.csv").query("iteration == 200")
    runs["name"] = "`" + runs.method + "`" + np.where(runs["swept.trials"] == 24, " with 24 trials", "")
    success = runs.pivot(index="seed", columns=["name", "env"], values="success")
    text = (ROOT / page).read_text()
    rows = re.findall(TUNED_ROW, text)
    assert len(rows) >= 6 and "| Arms |" + "".join(f" `{env}` |" for env in TUNED_SETTINGS) in text
    assert set(runs.env) == set(TUNED_SETTINGS)
    for arm, other, *quoted in rows:
        gains = success[arm] - success[other]
        expected = [with_interval(gains[env], 3).replace("-", "−") for env in TUNED_SETTINGS]
        assert quoted == expected, (arm, other)


def pretrained_finals():
    """Final success by seed and arm, with the arms named as the docs name them."""
    arms = {}
    for study, rate in (("pretrained", ""), ("pretrained_baseline", " at 2e-5")):
        last = pd.read_csv(ROOT / f"results/published/{study}/curves.csv").query("iteration == 60")
        assert set(last.eval_episodes) == {512}
        arms |= {
            f"`{method}`{rate}": runs.set_index("seed").success for method, runs in last.groupby("method")
        }
    return pd.DataFrame(arms).sort_index()


@pytest.mark.parametrize("page", ["README.md", "docs/pretrained.md"])
def test_every_quoted_pretrained_difference_follows_from_the_curves(page):
    success = pretrained_finals()
    rows = re.findall(PRETRAINED_ROW, (ROOT / page).read_text())
    assert len(rows) >= 2
    for arm, other, *quoted in rows:
        gains = (success[arm] - success[other]).dropna()
        assert quoted == [str(len(gains)), with_interval(gains, 3).replace("-", "−")], (arm, other)


def test_the_manual_lists_every_pretrained_run():
    page = (ROOT / "docs/pretrained.md").read_text()
    for arm, runs in pretrained_finals().items():
        assert (
            f"| {arm} | {', '.join(f'{final:.2f}' for final in runs.dropna())} | {runs.mean():.2f} |" in page
        )


def test_the_check_on_the_pretrained_baseline_changes_only_its_learning_rate():
    pytest.importorskip("reasoning_gym")
    runs = json.loads((ROOT / "results/published/pretrained/provenance.json").read_text())["runs"]
    tuned = RunSpec.model_validate(yaml.safe_load(runs["needle_haystack/on_policy/seed0"]["spec"]))
    [check] = Study.load("pretrained_baseline", {"seeds": 1}).runs().values()
    assert check.changes_from(tuned) == ["learning_rate: 8e-05 -> 2e-05"]


def test_staleness_has_the_leaderboards_winners_and_start_weights_in_the_manuals_conditions():
    searches = {search.name: search for search in read_records(LEADERBOARD / "tuning.json")}
    specs = Study.load("staleness").runs().values()
    conditions = Counter()
    for spec in specs:
        keys, is_baseline = spec.model_dump(), spec.method == "on_policy"
        tuned = searches[f"{spec.env}/{'on_policy-trials_24' if is_baseline else 'freshper'}"].best.values
        assert is_baseline or spec.label.default_tau == float(tuned["tau"])
        assert all(keys[key] == float(tuned[key]) for key in tuned.keys() - {"tau", "replay_updates"})
        assert shipped_weights(LEADERBOARD, spec)
        if not is_baseline:
            conditions[f"| {spec.iterations} | {keys['capacity']:,} | {keys['replay_updates']} |"] += 1
    page = (ROOT / "docs/staleness.md").read_text()
    assert all(row in page for row in conditions) and list(conditions.values()) == [2 * 5 * 5] * 6
    assert f"| {len(specs)} runs |" in page


def test_the_quoted_effects_of_decay_follow_from_the_curves():
    curves = pd.read_csv(ROOT / "results/published/staleness/curves.csv").query("method != 'on_policy'")
    last = curves[curves.iteration == curves["swept.iterations"]]

    def success(condition, arm):
        return last.query(f"{condition} and ({arm})").set_index(["env", "seed"]).success

    oldest, youngest = "iteration == 400 and `swept.replay_updates` == 8", "`swept.capacity` == 512"
    default = "env == 'gsm8k' and tau == 100 or env == 'sokoban_simple' and tau == 10"
    old, young = (success(one, default) - success(one, "tau == inf") for one in (oldest, youngest))
    automatic = success(oldest, "method == 'freshper_auto'") - success(oldest, default)
    quoted = re.findall(r"\| D\d\. [^|]+ \| ([^|]+) \|", (ROOT / "docs/staleness.md").read_text())
    assert quoted == [across_settings(gains)[1] for gains in (old, old - young, automatic)]


@pytest.mark.parametrize("page", PAGES)
def test_every_quoted_verdict_and_count_is_the_published_one(page):
    text = " ".join((ROOT / page).read_text().split())
    claims = pd.concat(claims_of(study) for study in (MINI, REUSE, ASYNC))
    verdicts = claims.query("claim_verdict != 'not tested'").groupby("claim").claim_verdict.first()
    quoted = re.findall(r"\b([A-Z]\d): \**(supported|contradicted|inconclusive)", text)
    assert quoted and all(verdicts[claim] == verdict for claim, verdict in quoted)
    for study in (MINI, REUSE):
        published = (pd.read_csv(study / "runs.csv").state == "complete").sum()
        assert published == len(Study.load(study.name).runs()) and f"all {published} runs" in text


def test_the_manual_quotes_every_effect_that_mini_leaves_open():
    page = (ROOT / "docs/results.md").read_text().replace("−", "-")
    left_open = claims_of(MINI).query("claim_verdict == 'not tested'").claim
    effects = pd.concat([claims_of(REUSE), claims_of(ASYNC)]).dropna(subset="effect")
    expected = [
        (row.measure.replace("−", "-"), f"{row.effect:+.3f}", f"{row.low:+.3f} to {row.high:+.3f}")
        for row in effects[effects.claim.isin(left_open)].itertuples()
    ]
    assert expected and re.findall(r"\| ([^|]+) \| ([+-]0\.\d+) \| (\S+ to \S+) \|", page) == expected


def test_the_manuals_costs_of_an_update_follow_from_the_curves():
    runs = pd.read_csv(ASYNC / "curves.csv").query("iteration == 200").fillna({"swept.replay_ratio": 1})
    runs["cost"] = (1 + runs["swept.samplers"]) * runs.train_seconds / runs.updates
    unit = runs[runs["swept.samplers"] == 0].cost.mean()
    arms = runs[runs["swept.samplers"] == 1].groupby(["method", "swept.replay_ratio"]).cost
    page = (ROOT / "docs/results.md").read_text()
    quoted = re.findall(r"\| `(\w+)` \| (\d) \| \d+% \| \d+% \| ([^|]+) \|", page)
    assert sorted(quoted) == [
        (method, f"{ratio:g}", with_interval(costs / unit, 2)[1:]) for (method, ratio), costs in arms
    ]


def test_the_manuals_gains_by_priority_and_backbone_follow_from_the_curves():
    curves = pd.read_csv(REUSE / "curves.csv").query("env == 'sokoban_simple' and iteration == 200")
    curves = curves.fillna({"swept.priority": "reward", "swept.backbone": "reinforce"})
    scores = curves.pivot_table("score", "seed", ["method", "swept.priority", "swept.backbone"])
    gains = scores["freshper"].sub(scores["on_policy"]["reward"], level="swept.backbone")
    page = (ROOT / "docs/results.md").read_text().replace("−", "-")
    for priority in ("reward", "advantage", "td"):
        cells = {backbone: f" {with_interval(gain, 2)}" for backbone, gain in gains[priority].items()}
        row = " |".join(cells.get(backbone, "") for backbone in ("reinforce", "grpo", "ppo"))
        assert f"| `{priority}` |{row} |" in page


def test_the_manuals_demonstration_follows_from_the_curves_and_has_no_verdict():
    study = ROOT / "results/published/small_cpu"
    curves = pd.read_csv(study / "curves.csv")
    page = (ROOT / "docs/results.md").read_text()
    assert set(curves.method) == {"on_policy", "per", "freshper"}
    for method, run in curves.groupby("method"):
        last = run.iloc[-1]
        cells = [last.updates, *run.success * 128, last.lenient_match * 128, last.seconds / 60]
        assert f"| `{method}` | {' | '.join(f'{cell:.0f}' for cell in cells)} |" in page
    assert set(claims_of(study).claim_verdict) == {"no verdict", "not tested"}


def test_the_manuals_method_figures_follow_from_the_published_curves():
    curves = pd.read_csv(ROOT / "results/published/methods/curves.csv", keep_default_na=False)
    arm = ["method", *(column for column in curves if column.startswith("swept."))]
    means = curves.groupby([*arm, "iteration"]).success.mean().unstack()
    rows = (ROOT / "docs/results.md").read_text().splitlines()
    for (method, *_), row in means.iterrows():
        figures = f"| {row[200]:.3f} | {row[200] - row[0]:+.3f} ±"
        assert any(line.startswith(f"| `{method}` |") and figures in line for line in rows)


def test_the_manuals_learning_figures_follow_from_the_published_curves():
    curves = pd.read_csv(MINI / "curves.csv").query("method == 'on_policy'")
    page = (ROOT / "docs/results.md").read_text().replace("−", "-")
    for env, runs in curves.pivot_table("success", ["env", "seed"], "iteration").groupby("env"):
        gain = with_interval(runs[200] - runs[0], 3)
        assert f"| `{env}` | {runs[0].mean():.3f} | {runs[200].mean():.3f} | {gain} |" in page
