"""What a report shows of runs that are still training, of any metric, and of what was replayed."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
import support
from drawn import figure_text, legend_labels
from numpy.testing import assert_allclose
from tuned_study import started, trials_of, write_study
from typer.testing import CliRunner

from freshper.cli import build_app
from freshper.cli.report import report
from freshper.errors import UserError
from freshper.report import draw, load
from freshper.results import loading
from freshper.results.merging import merge

CURVE = [0.2, 0.6, 0.4]


def points(axes):
    return [line.get_xydata().tolist() for line in axes.lines]


def test_an_unfinished_run_changes_no_table_and_is_not_published(study, figures, tmp_path_factory):
    def tables():
        return {path.name: path.read_text() for path in study.folder.glob("tables/*")}

    study.add_arms({"on_policy": [0.1, 0.2, 0.3], "per": [0.3, 0.5, 0.4]})
    folder = study.add("per", [0.2, 0.99], seed=3, finished=False)
    assert "The curves of 1 unfinished run are dotted" in study.report("episodes")
    assert points(figures["text"].axes[0])[-1] == [[0, 0.2], [16, 0.99]]
    while_training = tables()
    merge(study.folder, published := tmp_path_factory.mktemp("published"), episodes=True)
    assert not (published / "unfinished.csv").exists()

    (folder / "metrics.jsonl").unlink()
    assert "dotted" not in study.report("episodes")
    assert tables() == while_training


def test_a_study_is_drawn_before_any_run_has_finished(study, figures, caplog):
    study.add("on_policy", [0.2], finished=False)
    with (study.add("per", [0.2, 0.5], finished=False) / "metrics.jsonl").open("a") as file:
        file.write('{"iteration": 3, "epis')
    study.add("epochs", [0.2, float("nan")], finished=False)
    study.report()
    assert points(figures["text"].axes[0]) == [[[0, 0.2]], [[0, 0.2], [2, 0.5]]]
    assert list(figures) == ["text"] and "No run has finished." in figure_text(figures["text"])
    assert "an unfinished run is not drawn" in caplog.text and "line 3" in caplog.text
    assert "<img" in study.text("report.html")


def test_a_tuned_study_shows_its_trials_before_it_has_runs(pretend, figures, capsys):
    write_study()
    first, *_ = trials_of(started())
    report("mine")
    assert "Nothing to draw yet" in capsys.readouterr().out
    row = dict.fromkeys(["iteration", "episodes", "updates", "tokens", "time_total", "eval_score"], 0)
    row |= {"eval_success": 0.25, "eval_episodes": 8, "eval_problems": 8}
    (first / "metrics.jsonl").write_text(json.dumps(row) + "\n")
    report("mine")
    assert "paper_figures/mine/trials.png" in capsys.readouterr().out
    assert points(figures["trials"].axes[0]) == [[[0, 0.25]]]


def test_any_logged_metric_is_drawn(study, figures):
    for seed, curve in enumerate([CURVE, CURVE, CURVE[:2]]):
        folder = study.add("mine:Mine", curve, seed=seed, finished=curve == CURVE)
        own = [{}, {"my/loss": -1 - seed}, {"my/loss": 5 + seed}, {"my/loss": float("nan")}, {}]
        study.amend(folder, lambda row, own=own: own[row["iteration"]] | {"tau": 7})
    study.add("per", CURVE)
    for flags in (["my/loss"], ["tau", "--against", "tokens"]):
        result = CliRunner().invoke(build_app(), ["report", str(study.folder), "--metric", *flags])
        assert result.exit_code == 0, result.output
    loss, tau = figures.values()
    assert points(loss.axes[0]) == [[[1, -1.5], [2, 5.5]], [[1, -3], [2, 7]]]
    assert legend_labels(loss.legends[0])[1:] == ["Unfinished run"]
    assert points(tau.axes[0])[1] == [[0, 7], [100, 7], [200, 7]]
    assert not loss.axes[0].yaxis.label.get_parse_math()  # a metric's name is the user's text
    assert len(list(study.figures.glob("metrics/*.png"))) == 2

    with pytest.raises(UserError, match=r"unknown metric 'myloss'. Did you mean 'my/loss'.*eval_success"):
        report(str(study.folder), metric="myloss")
    with pytest.raises(UserError, match="Leave out --published, --arm and --beside"):
        report(str(study.folder), arm=["per"], metric="tau")
    shutil.rmtree(study.folder / "runs")
    with pytest.raises(UserError, match="a published study does not keep it"):
        report(str(study.folder), metric="tau")


def test_staleness_shows_every_arm_that_measured_it(study, figures):
    study.add_swept("on_policy", 0.5)
    study.add_swept("freshper", 0.5, bins=[(2, 1, 20, 0.1, 0.9, 0)])
    study.add_swept("per", 0.5, bins=[(2, 1, 20, 0.2, 0.8, 0)])
    study.add_swept("per", 0.5, capacity=64, bins=[(2, 1, 20, 0.3, 0.7, 0)])
    study.report()
    [legend] = figures["staleness"].legends
    ess = [line.get_ydata()[0] for line in figures["staleness"].axes[1].lines]
    shown = dict(zip(legend_labels(legend), ess, strict=False))
    assert shown == {"PER (capacity=64)": 0.7, "PER (capacity=5000)": 0.8, "FreshPER": 0.9}


def test_the_figure_of_replays_agrees_with_a_real_runs_log(study, figures, text_model, monkeypatch):
    folder = study.folder / "runs/frozenlake/per/seed0"
    spec = support.spec_for(text_model, method="per")
    folder.mkdir(parents=True)
    (folder / "spec.yaml").write_text(spec.to_yaml())
    support.train(folder, spec)
    with monkeypatch.context() as patch:
        patch.setattr(loading, "read_uses", None)
        patch.setattr(loading, "read_episodes", None)
        results = load(study.folder)
    played, draws = results.episodes.query("kind == 'train'"), results.uses.query("is_replay")
    last = results.metrics.iloc[-1]
    assert (len(played), len(draws)) == (last.episodes, last.episodes_replayed)
    assert set(draws.arm) == {"per"}

    study.report()
    shutil.rmtree(study.folder / "runs")
    draw(study.folder, study.figures)
    age_axes, draw_axes = figures["replayed"].axes
    bins = draws.groupby([int(age).bit_length() for age in draws.age])
    assert_allclose(age_axes.lines[0].get_xydata(), bins[["age", "success"]].mean(), atol=1e-3)
    most_replayed = [count for _, count in Counter(draws.episode).most_common()]
    for share, of_draws in draw_axes.lines[-1].get_xydata():
        assert of_draws == pytest.approx(np.sum(most_replayed[: round(share * len(played))]) / len(draws))
    without_runs = load(study.folder).uses
    assert without_runs.empty and {"arm", "age"} <= set(without_runs)
