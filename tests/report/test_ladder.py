"""The report of a study with a ladder, from made-up runs whose true multiples are known."""

import json
import math
import re
import zlib

import numpy as np
import pytest
from scipy import stats

from freshper.analysis.claims import CLAIMS
from freshper.errors import UserError
from freshper.report import compare, draw
from freshper.results.merging import merge

SEEDS = range(10, 18)
TRUTHS = {"on_policy": 1, "freshper": 3, "freshper_no_decay": 2, "grpo": 0.7, "repo": 1.5, "fifo": 40}


def add_arm(study, method, truth, env="gsm8k", iterations=8, seeds=SEEDS, noise=0.002, odd_gain=0, **logged):
    """On-policy training gains 0.05 with each doubling, and makes one update where the others make four."""
    random = np.random.default_rng(zlib.crc32(f"{env} {method} {iterations}".encode()))
    updates, finals = 1 if method == "on_policy" else 4, []
    spec = {"env": env, "iterations": iterations, "warm_start": {"sets": 2}}
    spec["swept"] = {} if iterations == 8 else {"ladder": iterations}
    spec["backbone"] = "grpo" if method in ("grpo", "repo") else "reinforce"
    for seed in seeds:
        finals.append(0.5 + 0.05 * math.log2(truth) + (0.1 + odd_gain) * (seed % 2) + noise * random.normal())
        folder = study.add(method, [0], seed=seed, tau=30 if method == "freshper" else None, **spec)
        rows = []
        for i, success in ((0, 0.3), (iterations, finals[-1])):
            row = {"iteration": i, "episodes": 32 * i, "updates": updates * i, "tokens": 100 * i}
            row |= {"episodes_trained": 32 * updates * i, "episodes_replayed": 32 * (updates - 1) * i}
            row |= {"tokens_trained": 100 * updates * i, "tokens_scored": 0, "env_steps": 64 * i}
            row |= {"eval_success": success, "eval_score": success, "eval_episodes": 9, "eval_problems": 9}
            rows.append(json.dumps(row | {"time_total": i} | logged) + "\n")
        (folder / "metrics.jsonl").write_text("".join(rows))
    return np.array(finals)


def add_ladder(study, env="gsm8k", **options):
    for iterations in (2, 4, 16, 32, 128):
        add_arm(study, "on_policy", iterations / 8, env, iterations, **options)


def rows_by_method(study, table, settings):
    rows = [row for row in study.rows(f"tables/{table}.csv") if row["settings"] == settings]
    return {row.get("method") or row["arm"].split()[0]: row for row in rows}


def test_the_report_leads_with_each_arms_true_multiple(study, figures):
    for env in ("gsm8k", "geoqa"):
        add_ladder(study, env)
        for method, truth in TRUTHS.items():
            add_arm(study, method, truth, env)
    add_arm(study, "per", 2, "geoqa")  # as a method that joined one setting
    add_arm(study, "per", 2, "aime")  # a setting whose ladder is still to come
    assert study.report().startswith("How many times as much tuned on-policy training needs")

    overall = rows_by_method(study, "headline", "GEOQA; GSM8K")
    assert list(overall) == sorted(TRUTHS, key=TRUTHS.get, reverse=True)
    for method, row in overall.items():
        assert float(row["episodes"]) == pytest.approx(min(16, TRUTHS[method]), rel=0.03)
        assert row["episodes_bound"] == (">" if method == "fifo" else "")
    freshper = overall["freshper"]
    assert float(freshper["compute"]) == pytest.approx(3 * (2.7 + 1) / (2.7 + 4), rel=0.03)
    assert (freshper["updates"], freshper["replayed"]) == ("32", "0.75")
    assert float(rows_by_method(study, "headline", "GEOQA")["per"]["episodes"]) == pytest.approx(2, rel=0.03)

    page = study.text("report.html")
    assert "above 1 for 4 of 5 arms: FIFO &gt;16.0 (16.0 to ∞), FreshPER " in page
    assert page.index('id="headline"') < page.index('id="leaderboard"')
    assert [len(figures[name].axes) for name in ("headline", "ladder")] == [2, 2]

    # Rungs are no rivals, and leave the setting and its budget as they are.
    board = rows_by_method(study, "leaderboard", "GSM8K")
    assert board.keys() == TRUTHS.keys() and {row["budget"] for row in board.values()} == {"256"}
    assert "ladder=" not in page and "sweep_ladder" not in figures
    assert max(max(line.get_xdata()) for axes in figures["text"].axes for line in axes.lines) == 8

    against = {method: row["other"] for method, row in rows_by_method(study, "backbone", "GSM8K").items()}
    assert against == dict.fromkeys(TRUTHS.keys() - {"on_policy"}, "on_policy") | {"repo": "grpo"}
    decay = [float(row["mean"]) for row in study.rows("tables/no_decay.csv")]
    assert decay == pytest.approx([0.05 * math.log2(3 / 2)] * 3, abs=0.003)


@pytest.mark.slow
@pytest.mark.parametrize(("truth", "is_sure"), [(1.2, False), (1.6, True)])
def test_every_comparison_has_the_same_interval(study, figures, truth, is_sure):
    add_ladder(study)
    finals = {name: add_arm(study, name, 1) for name in TRUTHS if name != "freshper"}
    test = stats.ttest_1samp(add_arm(study, "freshper", truth, noise=0.012) - finals["on_policy"], 0)
    low, high = test.confidence_interval(1 - 0.05 / 5)
    assert test.pvalue < 0.05 and (low > 0) == is_sure  # a laxer standard would always call it a gain
    study.report()

    [claim] = CLAIMS[0].assess(study.analysis()).overall.to_dict("records")
    [compared] = compare(study.folder, "freshper", "on_policy")
    for row in (claim, compared._asdict(), rows_by_method(study, "backbone", "GSM8K")["freshper"]):
        assert (float(row["low"]), float(row["high"])) == pytest.approx((low, high), abs=1e-7)
    [main] = [row for row in study.rows("tables/main.csv") if row["method"] == "freshper"]
    assert float(main["gain_final_ci95"]) == pytest.approx((high - low) / 2, abs=1e-7)
    board = rows_by_method(study, "leaderboard", "GSM8K")
    assert set(board["freshper"]["ties"]).isdisjoint(board["on_policy"]["ties"]) == is_sure
    assert (float(rows_by_method(study, "headline", "GSM8K")["freshper"]["episodes_low"]) > 1) == is_sure
    assert "no allowance for other" not in study.text("report.html")


def test_in_the_figure_only_an_open_interval_reaches_the_edge(study, figures):
    add_ladder(study)
    for method, truth, noise in (("on_policy", 1, 0.002), ("per", 4, 0.06), ("fifo", 0.1, 0.002)):
        add_arm(study, method, truth, noise=noise)
    study.report()
    per = rows_by_method(study, "headline", "GSM8K")["per"]
    assert float(per["episodes"]) * 1.4 < float(per["episodes_high"]) < math.inf
    axes = figures["headline"].axes[0]
    (left, right), bars = axes.get_xlim(), axes.collections[-1].get_segments()
    assert bars[0][1, 0] == pytest.approx(float(per["episodes_high"]), rel=1e-3) and bars[0][1, 0] < right
    assert bars[-1][0, 0] == left


def test_the_claim_on_compute_takes_the_measure_of_the_ranking(study):
    add_ladder(study)
    add_arm(study, "on_policy", 1)
    add_arm(study, "fifo", 4)
    study.report()
    board = rows_by_method(study, "leaderboard_compute", "GSM8K")
    [claim] = [row for row in study.rows("tables/claims.csv") if row["claim"] == "F1"]
    gap = float(board["fifo"]["value"]) - float(board["on_policy"]["value"])
    assert float(claim["effect"]) == pytest.approx(gap, abs=1e-4)


def test_a_method_that_joins_is_read_from_the_published_ladder(study, figures, tmp_path):
    published, joining = type(study)(tmp_path / "published"), type(study)(tmp_path / "joining")
    add_ladder(study, seeds=[10, 11, 12])
    add_arm(study, "on_policy", 1, seeds=[10, 11, 12])
    add_arm(joining, "per", 5, seeds=[10, 11, 12])
    for source in (study, joining):
        merge(source.folder, published.folder, episodes=True)
    draw(published.folder, published.figures)
    joined = rows_by_method(published, "headline", "GSM8K")["per"]
    assert float(joined["episodes_low"]) < 5 < float(joined["episodes_high"]) < 6


def test_an_arm_that_gains_from_only_one_set_of_start_weights_stands_out(study):
    for method, odd_gain in {"on_policy": 0, "per": 0, "fifo": 0.08}.items():
        add_arm(study, method, 1, odd_gain=odd_gain)
    per, fifo = study.tables()["start_weights"].sections[0].rows
    assert (per[-1], fifo[-1]) == ("not shown", "yes")
    assert [float(cell.replace("−", "-")) for cell in fifo[2:4]] == pytest.approx([0, 0.08], abs=0.004)


def test_a_half_done_ladder_is_read_as_far_as_it_goes(study, figures):
    add_arm(study, "on_policy", 2, iterations=16)
    with pytest.raises(UserError, match="only rungs"):
        study.report()
    add_arm(study, "freshper", 3, seeds=[10, 11])
    assert study.report().startswith("Main results")
    add_arm(study, "on_policy", 1)
    add_arm(study, "on_policy", 16, iterations=128, seeds=[10])
    study.add("on_policy", [], seed=11, iterations=128, swept={"ladder": 128}, warm_start={"sets": 2})
    text = " ".join(study.report().split())
    assert (
        re.search(r"FreshPER 2 0\.6\d+ >2\.00 >1\.10 ", text)
        and "Some rungs have too few finished runs" in text
    )


@pytest.mark.parametrize(
    ("metric", "kind"),
    [
        ("eval_episodes_lost", "Evaluation"),
        ("eval_aime/episodes_lost", "Evaluation"),
        ("episodes_lost", "Training"),
    ],
)
def test_lost_episodes_give_a_warning(study, metric, kind):
    add_arm(study, "on_policy", 1, seeds=[10, 11], **{metric: 0})
    assert not any("lost" in note for note in study.tables()["main"].notes)
    add_arm(study, "on_policy", 1, seeds=[12], **{metric: 3})
    [warning] = [note for note in study.tables()["main"].notes if note.startswith("Warning")]
    assert warning.startswith(f"Warning from 1 run (On-policy on GSM8K): {kind} episodes were lost.")


def test_environment_steps_are_a_cost(study, figures):
    for method in ("on_policy", "per"):
        add_arm(study, method, 1, seeds=[10])
    study.report("env_steps")
    assert list(figures["text"].axes[0].lines[0].get_xdata()) == [0, 512]
    assert study.rows("tables/accounts.csv")[0]["env_steps"] == "512"
