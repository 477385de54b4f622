"""The frames that a notebook gets, the study's baseline, and files that a spreadsheet has saved again."""

import csv
import re

import pandas as pd
import pytest
from drawn import legend_labels
from support import ROOT

from freshper.analysis.study import LoadedStudy
from freshper.errors import UserError
from freshper.report import collect, draw, load
from freshper.report.tables.results import sweep_table
from freshper.results.merging import merge

CURVE = [0.2, 0.6, 0.4]


def test_a_studys_own_folder_gives_every_logged_metric_even_of_unfinished_runs(study):
    for seed, finished in enumerate([True, False]):
        folder = study.add("mine:Mine", CURVE, seed=seed, finished=finished, row={"eval_style": 0.5})
        study.amend(folder, lambda row: {"my_metric": 10 * row["iteration"], "tau": 7})
    results = load(study.folder)
    assert list(results.runs.state) == ["complete", "partial"]
    logged = results.metrics.pivot(index="iteration", columns="seed", values="my_metric")
    assert logged.to_dict("list") == {0: [0, 10, 20, 30, 40], 1: [0, 10, 20, 30, 40]}
    assert results.metrics.tau.isna().all() and set(results.metrics.logged_tau) == {7}
    assert list(results.curves.success) == CURVE and set(results.curves["style"]) == {0.5}
    assert not (study.folder / "curves.csv").exists()


@pytest.mark.parametrize("finished", [True, False])
def test_the_folder_of_a_single_run_loads_too(study, finished):
    folder = study.add("mine:Mine", CURVE, finished=finished)
    study.amend(folder, lambda row: {"my_metric": 10 * row["iteration"]})
    results = load(folder)
    assert list(results.metrics.my_metric) == [0, 10, 20, 30, 40]
    assert list(results.curves.success) == (CURVE if finished else [])
    with pytest.raises(UserError, match="Name the folder of a study"):
        load(folder.parent)


def test_a_measure_named_ci95_leaves_the_margin_of_final_alone(study):
    study.add_arms({"on_policy": [0.1, 0.2, 0.3]}, row={"eval_ci95": 9})
    study.tables()
    assert float(study.rows("tables/main.csv")[0]["final_ci95"]) == pytest.approx(0.2484, abs=1e-4)


def test_a_table_names_a_baseline_that_it_does_not_show(study):
    study.add_swept("on_policy", 0.5)
    study.add_swept("on_policy", 0.4, backbone="ppo")
    study.add_swept("freshper", 0.6, backbone="ppo")
    tables = study.tables()
    note = "On GSM8K, FreshPER (τ=100, backbone=ppo) is compared with On-policy (backbone=ppo)."
    assert note in tables["main"].notes and note not in tables["sweep"].notes


def test_the_collected_files_give_the_same_frames_as_the_runs(study):
    study.add_swept("on_policy", 0.5)
    study.add_swept("freshper", 0.6, capacity=64, bins=[(2, 1, 20, 0.1, 0.9, 0)])
    from_runs = load(study.folder)
    collect(study.folder)
    (study.folder / "runs").rename(study.folder / "elsewhere")
    from_files = load(study.folder)
    for name in ("runs", "curves", "staleness"):
        pd.testing.assert_frame_equal(getattr(from_files, name), getattr(from_runs, name), check_like=True)
    assert from_files.metrics.empty


def test_a_published_study_loads_by_its_name(monkeypatch):
    monkeypatch.chdir(ROOT)
    results = load("published/pretrained")
    stored = pd.read_csv("results/published/pretrained/curves.csv")
    assert results.curves.success.sum() == pytest.approx(stored.success.sum()) and len(results.staleness)
    assert results.trials.groupby("method").winner.any().all()
    assert len(load("pretrained_baseline").runs) > 0
    with pytest.raises(UserError, match="unknown study 'pretraned'"):
        load("pretraned")


def test_gains_are_over_the_baseline_that_the_study_names_even_once_published(
    study, figures, tmp_path_factory
):
    study.add_arms({"on_policy": [0.2] * 3, "epochs": [0.5] * 3, "per": [0.6] * 3})
    (study.folder / "baseline.txt").write_text("epochs\n")
    merge(study.folder, published := tmp_path_factory.mktemp("published"), episodes=False)
    assert "Δ is the gain over Epochs" in draw(published, study.figures)
    main = pd.read_csv(published / "tables/main.csv").set_index("method")
    assert main.gain_final.dropna().to_dict() == {"on_policy": -0.3, "per": 0.1}
    assert set(pd.read_csv(published / "tables/reaching.csv").target) == {0.5}
    assert [tick.get_text() for tick in figures["gains"].axes[0].get_yticklabels()] == ["On-policy", "PER"]
    claims = pd.read_csv(published / "tables/claims.csv").set_index("claim")
    assert claims.effect["P2"] == 0.4  # a claim names its own arms


def test_a_named_baseline_without_runs_gives_no_gains(study):
    study.add_arms({"on_policy": [0.2], "per": [0.6]})
    (study.folder / "baseline.txt").write_text("epochs\n")
    study.tables()
    assert [row["gain_final"] for row in study.rows("tables/main.csv")] == ["", ""]


def test_a_title_that_starts_with_an_underscore_is_in_the_legend(study, figures):
    study.add("mine:Mine", CURVE, look={"title": "_Mine"})
    study.report()
    assert legend_labels(figures["text"].legends[0]) == ["_Mine"]


@pytest.mark.parametrize("delimiter", [",", ";"])
@pytest.mark.parametrize("name", ["runs.csv", "curves.csv"])
def test_a_file_that_a_spreadsheet_has_sorted_and_saved_gives_the_same_numbers(study, name, delimiter):
    def as_saved(cell):
        cell = re.sub(
            r"^(\d+)\.0$", r"\1", {"true": "TRUE", "false": "FALSE", "False": "FALSE"}.get(cell, cell)
        )
        return re.sub(r"^(-?\d+)\.(\d+)$", r"\1,\2", cell) if delimiter == ";" else cell

    study.add_swept("on_policy", 0.5, slippery=True)
    study.add_swept("fifo", 0.65, slippery=True, replay_ratio=2.0)
    before = sweep_table(study.analysis()).sections
    header, *rows = csv.reader(study.text(name).splitlines())
    with (study.folder / name).open("w", encoding="utf-8-sig", newline="") as file:
        saved = [header, *([*map(as_saved, row)] for row in reversed(rows)), [""] * len(header)]
        csv.writer(file, delimiter=delimiter).writerows(saved)
    assert sweep_table(LoadedStudy(study.folder)).sections == before
