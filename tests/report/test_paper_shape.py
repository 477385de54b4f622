"""The paper's table and five figures, the other methods, and a rehearsal's label."""

import math
from pathlib import Path

import pytest
from drawn import figure_text

from freshper.cli.publish import publish_study
from freshper.cli.report import report
from freshper.report import draw

pytestmark = pytest.mark.usefixtures("figures")

CURVE = [0.2, 0.6, 0.4]


class Arms:
    """Gives each arm a final value of its own, by which its line is known in any figure."""

    def __init__(self, study):
        self.study, self.names = study, {}

    def add(self, env, method, *taus):
        for tau in taus or [None]:
            final = (1 + len(self.names)) / 100
            self.names[final] = f"{env} {method} {tau or ''}".strip()
            self.study.add(method, [0.2, 0.2, final], env=env, tau=tau, label={"default_tau": 1000})

    def panels(self, figure):
        """In reading order: each panel's setting, and then its arms."""
        ordered = sorted(figure.axes, key=lambda axes: (-axes.get_position().y0, axes.get_position().x0))
        panels = [[self.names[line.get_ydata()[-1]].split(" ", 1) for line in axes.lines] for axes in ordered]
        return [f"{lines[0][0]}: {', '.join(arm for _, arm in lines)}" for lines in panels]


def test_the_papers_figures_hold_its_arms_and_every_other_method_has_a_place(study, figures):
    arms = Arms(study)
    for env in ("frozenlake", "aime"):
        for method in ("on_policy", "per"):
            arms.add(env, method)
        arms.add(env, "freshper", 500, 1000, 1500)
    arms.add("frozenlake", "freshper", 20, 100, math.inf)
    arms.add("frozenlake", "freshper_is", 500, 1000)
    arms.add("frozenlake", "recency", 20, 1000)
    for method in ("epochs", "uniform", "rtpg"):
        arms.add("frozenlake", method)
    study.report()
    assert {name: arms.panels(figure) for name, figure in figures.items() if name != "gains"} == {
        "text": ["aime: on_policy, per, freshper 1000", "frozenlake: on_policy, per, freshper 1000"],
        "tau": ["frozenlake: on_policy, freshper 500, freshper 1000, freshper 1500"],
        "importance_weights": ["frozenlake: on_policy, freshper 500, freshper_is 500"],
        "other_methods": [
            "frozenlake: on_policy, freshper 1000, freshper_is 1000, epochs, uniform",
            "frozenlake: on_policy, freshper 1000, recency 1000, rtpg",
        ],
    }


def test_any_arm_that_no_figure_has_can_be_drawn_on_request(study, figures):
    arms = Arms(study)
    arms.add("aime", "on_policy")
    arms.add("aime", "freshper", 20, 1000, math.inf)
    arms.add("aime", "freshper_is", 20)
    arms.add("aime", "recency", 20, 1000)
    report(str(study.folder), arm=["on_policy", "freshper tau=inf", "freshper_is tau=20", "recency tau=20"])
    assert arms.panels(figures["curves"]) == ["aime: on_policy, freshper inf, freshper_is 20, recency 20"]


def test_a_study_without_the_papers_arms_or_settings_keeps_the_same_file_names(study, figures):
    arms = Arms(study)
    arms.add("mine", "rtpg")
    arms.add("mine", "recency", 1, 10, 30, 100, 300)
    study.report()
    assert {name: arms.panels(figure) for name, figure in figures.items() if name != "gains"} == {
        "text": ["mine: recency 300, rtpg"],
        "tau": ["mine: recency 10, recency 30, recency 100, recency 300"],
    }


def test_curves_that_hide_each_other_are_named_and_a_flat_rate_keeps_its_scale(study, figures):
    for method, curve in {"on_policy": CURVE, "per": [0.2, 0.1, 0.4], "freshper": CURVE}.items():
        study.add(method, curve)
        study.add(method, [0, 0, 0], env="aime")
    study.report()
    assert "On-policy, PER, FreshPER AIME Coinciding: On-policy, FreshPER GSM8K" in figure_text(
        figures["text"]
    )
    assert figures["text"].axes[0].get_ylim() == (-0.05, 1.05)


def test_the_peaks_table_has_a_row_a_setting_and_the_papers_values_apart(study):
    for method, lenient in {"on_policy": 0.5, "per": 0.25, "freshper": 0.75, "epochs": 0.9}.items():
        study.add(method, CURVE, env="nq_search", row={"eval_lenient_match": lenient})
        study.add(method, [0, lenient - 0.1, 0], env="mine", label={"metric": "score"})
    study.report()
    ours, papers = study.text("tables/peaks.md").split("**The paper**: reference values, not measured here")
    assert "| NQ\\_SEARCH | lenient match |  | 1 | 0.500 | 0.250 | 0.750 | +50% |" in ours
    assert "| MINE | score |  | 1 | −1.000 | −3.500 | 1.500 | – |" in ours
    assert "| NQ Search | lenient match |  | 1 | 0.508 | 0.336 | 0.742 | +46% |" in papers
    assert "0.742" not in ours and "MINE" not in papers
    columns = ("freshper", "relative_peak_gain", "paper_freshper")
    rows = [[row[column] for column in columns] for row in study.rows("tables/peaks.csv")]
    assert rows == [["0.75", "0.5", "0.742"], ["1.5", "", ""]]


def change_last_row(study, folder, **values):
    study.amend(folder, lambda row: values if row["iteration"] == 4 else {})


def test_what_was_cut_short_has_its_own_table_and_one_note_where_it_is_large(study):
    small = {"eval_cut_replies": 0.02, "eval_cut_episodes": 0.0}
    for seed, final in enumerate([0.1, 0.5]):
        change_last_row(
            study, study.add("per", CURVE, env="aime", seed=seed, row=small), eval_cut_replies=final
        )
    study.add("per", CURVE, env="aime", seed=2)  # these two runs did not record them
    study.add("on_policy", CURVE, env="aime")
    study.add("per", CURVE, env="geoqa", row=small)
    study.add("per", CURVE, row=small | {"eval_cut_episodes": 0.1})
    text = study.report()
    assert "| On-policy | 0 | – | – | – | – |\n| PER | 2 | 2.0% | 30.0% | 0.0% | 0.0% |" in study.text(
        "tables/cut_short.md"
    )
    assert study.rows("tables/cut_short.csv")[1]["final_cut_replies"] == "0.3"
    for name in ("main", "peaks", "paper"):
        assert study.text(f"tables/{name}.md").count("the end: replies on AIME; episodes on GSM8K.") == 1
    assert "Final cut" not in text


def test_a_last_evaluation_on_the_whole_test_set_is_counted_apart(study, figures):
    change_last_row(study, study.add("per", CURVE), eval_problems=1319, eval_episodes=1319)
    study.report()
    for name in ("main", "peaks"):
        assert "1,319 distinct problems at the last evaluation and 30 before" in study.text(
            f"tables/{name}.md"
        )
    [row] = study.rows("tables/main.csv")
    assert (row["problems"], row["final_problems"]) == ("30", "1319")
    assert "The last point is on other problems GSM8K" in figure_text(figures["text"])


def test_a_published_rehearsal_says_so_everywhere_and_has_no_verdict_despite_its_seeds(pretend, figures):
    keys = {"envs": "frozenlake", "methods": ["on_policy", "per"], "seeds": 3, "label.rehearsal": True}
    pretend("learning", gain=lambda spec: 0.4 * (spec.method == "per"), **keys)
    publish_study("learning")
    folder = Path("results/published/learning")
    assert figures and all("Rehearsal with no verdict" in figure_text(figure) for figure in figures.values())
    for path in [folder / "report.html", *folder.glob("tables/*")]:
        assert ("rehearsal\n" if path.suffix == ".csv" else "(rehearsal, no verdict)") in path.read_text()
    assert ",contradicted" not in (folder / "tables/claims.csv").read_text()

    runs = folder / "runs.csv"  # as an earlier release wrote it
    runs.write_text(runs.read_text().replace(",rehearsal", "").replace(",True", ""))
    draw(folder, Path("figures"))
    assert ",contradicted" in (folder / "tables/claims.csv").read_text()
    assert "ehearsal" not in (folder / "report.html").read_text()
