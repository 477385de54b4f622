import math

import pytest

pytestmark = pytest.mark.usefixtures("figures")

CURVE = [0.2, 0.6, 0.4]
BASELINE = [[0.1, 0.3, 0.2], [0.1, 0.4, 0.4], [0.1, 0.5, 0.6]]
FRESHPER = [[0.1, 0.7, 0.4], [0.1, 0.6, 0.5], [0.1, 0.6, 0.9]]
# For three seeds: the printed tables' t(0.975, 2 degrees of freedom), over √3.
MARGIN_PER_DEVIATION = 4.302653 / math.sqrt(3)


def add_seeds(study, method, curves, **options):
    for seed, curve in enumerate(curves):
        study.add(method, curve, seed=seed, **options)


def numbers(row, *columns):
    return pytest.approx([float(row[column]) for column in columns], abs=1e-6)


def cells(text, method):
    return next(line for line in text.splitlines() if line.startswith(method)).split()


def test_three_seeds_match_a_worked_example(study):
    add_seeds(study, "on_policy", BASELINE)
    add_seeds(study, "freshper", FRESHPER, tau=100)
    text = study.report()
    baseline, freshper = study.rows("tables/main.csv")
    assert numbers(baseline, "start", "final", "peak", "mean") == [0.1, 0.4, 1.3 / 3, 0.3]
    assert numbers(baseline, "final_ci95", "final_score") == [0.2 * MARGIN_PER_DEVIATION, -1]
    assert numbers(freshper, "start", "final", "peak", "mean") == [0.1, 0.6, 2.2 / 3, 4 / 9]
    # The final gains are 0.2, 0.1 and 0.3: pairing leaves a deviation of 0.1.
    assert numbers(freshper, "gain_final", "gain_final_ci95") == [0.2, 0.1 * MARGIN_PER_DEVIATION]
    assert numbers(freshper, "gain_peak", "gain_mean", "relative_peak_gain") == [0.3, 1.3 / 9, 0.9 / 1.3]
    assert " ".join(cells(text, "FreshPER")) == (
        "FreshPER 100 3 0.100 0.600±0.657 0.733±0.379 0.444±0.191 +0.200±0.248 +69% score 1.000"
    )
    assert "GSM8K: test success, mini scale, 4 iterations, 30 distinct problems, τ in updates" in text
    assert max(map(len, text.splitlines())) <= 110
    assert "| 0.600±0.657 |" in study.text("tables/main.md")
    assert r"& 0.600$\pm$0.657 &" in study.text("tables/main_long.tex")


def test_a_run_cut_short_is_left_out_marked_and_unpaired(study):
    add_seeds(study, "on_policy", BASELINE)
    for seed, curve in enumerate(FRESHPER):
        study.add("freshper", curve, tau=100, seed=seed, finished=seed != 0)
    text = study.report()
    freshper = study.rows("tables/main.csv")[1]
    assert numbers(freshper, "final", "gain_final", "paired_seeds") == [0.7, 0.2, 2]
    assert freshper["final_ci95"] == freshper["gain_final_ci95"] == ""
    assert cells(text, "FreshPER")[2] == "2/3"
    assert "Unfinished and left out: 1 of these 6 runs" in text


def test_a_study_without_a_finished_run_gets_only_the_main_table_and_untested_claims(study):
    study.add("freshper", CURVE[:2], tau=10, finished=False)
    study.add("freshper", [], tau=100)
    study.add("freshper_is", [], tau=100)
    assert cells(study.report(), "FreshPER") == ["FreshPER", "100", "0/1", *"–––––––"]
    assert {path.stem for path in study.folder.glob("tables/*")} == {"main", "claims"}
    assert {path.stem for path in study.figures.iterdir()} == {"tau"}


@pytest.mark.parametrize("baseline_peak", [0.3, 0.5])
def test_a_baseline_score_of_zero_or_less_gives_no_relative_gain(study, baseline_peak):
    study.add("on_policy", [0.1, 0.1, baseline_peak], label={"metric": "score"})
    study.add("per", CURVE, label={"metric": "score"})
    text = study.report()
    per = study.rows("tables/main.csv")[1]
    assert numbers(per, "peak", "gain_peak") == [1, 6 - 10 * baseline_peak]
    assert per["relative_peak_gain"] == ""
    assert cells(text, "PER")[-3:] == ["–", "success", "0.400"]


@pytest.mark.parametrize(
    ("default", "taus", "chosen"),
    [
        (100, [20, 100, 500], 100),
        (100, [10, 500, math.inf], 500),
        (100, [20, 500], 20),
        (math.inf, [10, 500], 500),
        (math.inf, [10, math.inf], math.inf),
    ],
)
def test_the_main_table_takes_the_nearest_tau_and_not_the_best(study, default, taus, chosen):
    for tau in taus:
        study.add(
            "freshper", [0.1, 0.1, 0.2 if tau == chosen else 0.9], tau=tau, label={"default_tau": default}
        )
    study.report()
    assert [float(row["tau"]) for row in study.rows("tables/main.csv")] == [chosen]


def test_the_main_table_waits_for_the_default_tau_while_it_is_unfinished(study):
    study.add("freshper", CURVE, tau=10)
    study.add("freshper", [], tau=100)
    assert cells(study.report(), "FreshPER")[1:3] == ["100", "0/1"]


def test_the_tau_table_holds_the_swept_settings_and_methods(study):
    study.add("freshper", CURVE, tau=100, env="aime")
    study.add("on_policy", CURVE)
    study.add("recency", CURVE, tau=100)
    for tau in (math.inf, 100, 20):
        study.add("freshper", CURVE, tau=tau)
    study.report()
    assert [(row["env"], row["method"], row["tau"]) for row in study.rows("tables/tau.csv")] == [
        ("gsm8k", "on_policy", ""),
        ("gsm8k", "freshper", "20"),
        ("gsm8k", "freshper", "100"),
        ("gsm8k", "freshper", "inf"),
    ]
    assert "| FreshPER | ∞ |" in study.text("tables/tau.md")


def test_importance_weights_are_compared_at_equal_tau(study):
    study.add("on_policy", CURVE)
    study.add("freshper", [0.2, 0.9, 0.9], tau=100)
    study.add("freshper", [0.2, 0.8, 0.3], tau=20)
    study.add("freshper_is", [0.2, 0.7, 0.7], tau=20)
    study.report()
    rows = study.rows("tables/importance_weights.csv")
    assert [row["method"] + row["tau"] for row in rows] == ["on_policy", "freshper20", "freshper_is20"]
    assert numbers(rows[2], "gain_final", "weights_effect_final", "weights_effect_peak") == [0.3, 0.4, -0.1]
    assert "| FreshPER+IS | 20 | 1 | – | +0.400 | −0.100 | +0.100 |" in study.text(
        "tables/importance_weights.md"
    )


def test_settings_keep_the_papers_order_with_the_users_own_last(study):
    for env in ("cliffwalking", "NA", "aime", "nq_search"):
        study.add("per", [], env=env)
    study.report()
    assert [row["env"] for row in study.rows("tables/main.csv")] == [
        "nq_search",
        "aime",
        "cliffwalking",
        "NA",
    ]


def test_further_measures_the_split_and_the_unit_are_stated(study):
    for seed, value in enumerate([0.1, 0.2]):
        spec = {"eval_split": "validation", "age_unit": "iterations"}
        study.add("recency", CURVE, tau=5, seed=seed, row={"eval_first_attempt": value}, **spec)
    study.add("per", CURVE, env="frozenlake")
    text = study.report()
    assert (
        "GSM8K: validation success, mini scale, 4 iterations, 30 distinct problems, τ in iterations" in text
    )
    assert "Final first attempt on GSM8K: Recency (τ=5) 0.15." in text
    assert [row["final_first_attempt"] for row in study.rows("tables/main.csv")] == ["", "0.15"]


def test_a_title_is_escaped_for_each_format(study):
    title = r"=5% a_b|$x$ \&"
    study.add("per", [], label={"title": title})
    assert f"\n{title}: " in study.report()
    assert study.rows("runs.csv")[0]["title"] == study.rows("tables/main.csv")[0]["title"] == f"'{title}"
    assert r"**=5% a\_b\|\$x\$ \\\&**" in study.text("tables/main.md")
    assert r"\textbf{=5\% a\_b$|$\$x\$ \textbackslash{}\&}" in study.text("tables/main.tex")


def test_runs_that_never_reach_on_policys_final_value_count(study):
    for seed in range(3):
        study.add_swept("on_policy", 0.2 + seed / 10, seed=seed)  # the target is 0.3, met at iteration 2
    add_seeds(study, "per", [[0.2, 0.1, 0.3], [0.2, 0.5, 0.1], [0.2, 0.2, 0.2]])
    add_seeds(study, "epochs", [[0.2, 0.9, 0.9], [0.2, 0.2, 0.2], [0.2, 0.2, 0.2]])
    study.report()
    on_policy, per, _ = study.rows("tables/reaching.csv")
    assert numbers(on_policy, "target", "reached", "episodes", "compute") == [0.3, 3, 16, 6.3 * 16]
    assert numbers(per, "reached", "episodes") == [2, 32] and per["compute"] == ""
    assert numbers(per, "episodes_low", "episodes_high", "confidence") == [16, float("inf"), 0.75]
    assert "| Epochs | 0.300 | 1/3 | never (16 to never) | – | 75% |" in study.text("tables/reaching.md")


def test_methods_are_set_side_by_side_only_over_the_same_settings(study):
    for env in ("aime", "geoqa", "gsm8k"):
        add_seeds(study, "on_policy", BASELINE, env=env)
        add_seeds(study, "freshper", FRESHPER, env=env, tau=100)
    for env in ("aime", "geoqa"):
        add_seeds(study, "epochs", BASELINE, env=env)
    study.report()
    rows = study.rows("tables/across.csv")
    assert [(row["method"], row["runs"]) for row in rows] == [
        *[("on_policy", "9"), ("freshper", "9")],
        *[("on_policy", "6"), ("freshper", "6"), ("epochs", "6")],
    ]
    # Of 0.4, 0.5 and 0.9 three times, the middle five remain. They win 6.5 of 9 pairs with 0.2, 0.4 and 0.6.
    assert numbers(rows[1], "iqm_success", "iqm_gain", "beats_on_policy") == [2.8 / 5, 0.2, 6.5 / 9]
    assert rows[1]["beats_epochs"] == "" and numbers(rows[3], "beats_epochs") == [6.5 / 9]


def test_the_papers_peaks_stand_beside_ours_in_its_own_measure(study):
    study.add("freshper", CURVE, tau=100, env="nq_search", row={"eval_lenient_match": 0.9})
    study.add("per", CURVE, env="sokoban_simple")
    study.report()
    rows = {(row["env"], row["method"]): row for row in study.rows("tables/paper.csv")}
    assert numbers(rows["nq_search", "freshper"], "paper_peak", "peak") == [0.742, 0.9]
    assert numbers(rows["sokoban_simple", "per"], "paper_peak", "peak", "final") == [-0.907, 1, -1]
    assert "Paper: Qwen2.5-7B, 300 iterations. Here: mini scale, 4 iterations" in study.text(
        "tables/paper.md"
    )
