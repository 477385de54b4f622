import json
import re
import shutil
from pathlib import Path

import pytest
from support import command
from tuned_study import SPACE, pretend, started, train_all, trials_of, write_study

from freshper.cli.init import lay_out
from freshper.envs import Env
from freshper.errors import UserError
from freshper.report.tables.leaderboard import tuning_table
from freshper.runs.folder import RunFolder
from freshper.runs.identity import spec_conflicts
from freshper.runs.migrations import read_spec
from freshper.tuning.records import gather
from freshper.tuning.selection import select
from freshper.workflow.plan import FrozenPlan, Plan
from freshper.workflow.status import status_of

SEARCH = Path("results/mine/trials/frozenlake/on_policy")
RUN = Path("results/mine/runs/frozenlake/on_policy/seed0")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def changes(old, new):
    return [conflict.text for conflict in spec_conflicts(old, new)]


def chosen(*curves, **keys):
    """The record of a search whose runs had these curves."""
    write_study(**keys)
    for folder, curve in zip(trials_of(started()), curves, strict=True):
        pretend(folder, *curve)
    return select(SEARCH)


def test_nothing_is_played_on_a_test_split_until_the_winner_is_chosen(text_model, monkeypatch):
    splits, reset = set(), Env.reset

    def noting(self, seed, split="train"):
        splits.add(split)
        return reset(self, seed, split)

    monkeypatch.setattr(Env, "reset", noting)
    write_study(model=str(text_model), test_sets={"larger": {"size": 5}})
    train_all(trials_of(started()))
    record = select(SEARCH)
    assert splits == {"train", "validation"}
    finals = [json.loads(path.read_text())["final_success"] for path in sorted(SEARCH.glob("*/result.json"))]
    assert [trial.score for trial in record.trials] == finals
    splits.clear()
    train_all([RUN])
    assert splits == {"train", "test"} and "eval_larger/success" in RunFolder(RUN).metrics()[-1]


def test_a_trial_that_saw_the_test_split_is_refused():
    chosen((0, 0), (0, 1))
    spec = SEARCH / "trial02-seed1000/spec.yaml"
    spec.write_text(spec.read_text().replace("eval_split: validation", "eval_split: test"))
    with pytest.raises(UserError, match="trial02-seed1000 was evaluated on the test split"):
        select(SEARCH)


@pytest.mark.slow
def test_a_trial_that_diverges_loses_but_a_reported_run_fails(text_model):
    write_study(model=str(text_model), tune={"space": SPACE | {"learning_rate": [1e-3, 1e30]}}, iterations=4)
    train_all(trials := trials_of(started()))
    rates = [read_spec(folder / "spec.yaml").learning_rate for folder in trials]
    assert [status_of(RunFolder(folder)).state == "diverged" for folder in trials] == [r > 1 for r in rates]
    assert select(SEARCH).best.values["learning_rate"] == "0.001" and not started().unchosen
    assert "2 (1 diverged)" in tuning_table(SEARCH.parents[2]).sections[0].rows[0]
    (RUN / "spec.yaml").write_text((trials[rates.index(1e30)] / "spec.yaml").read_text())
    with pytest.raises(UserError, match="training stopped"):
        train_all([RUN])
    shutil.copy(trials[rates.index(1e30)] / "result.json", trials[rates.index(1e-3)])
    with pytest.raises(UserError, match="every trial diverged"):
        select(SEARCH)


@pytest.mark.parametrize(
    ("curves", "winner"),
    [
        ([(0, 0.9), (0, 0.1), (0, 0.5), (0, 0.6)], 2),  # the mean over the seeds, and not the best of them
        ([(1, 0.4), (1, 0.4), (0, 0.5), (0, 0.5)], 2),  # the last value, and not the peak
        ([(0, 0.5), (0, 0.5), (0.1, 0.4), (0.1, 0.6)], 2),
        ([(0, 0.5)] * 4, 1),
    ],
)
def test_the_rule_selects_and_the_winner_gets_the_reported_seeds(curves, winner):
    assert chosen(*curves, tune={"seeds": [8, 9]}, seeds=2).winner == winner
    trial = read_spec(SEARCH / f"trial0{winner}-seed8/spec.yaml")
    for seed in (0, 1):
        spec = read_spec(RUN.with_name(f"seed{seed}") / "spec.yaml")
        assert changes(trial, spec) == [f"seed: 8 -> {seed}", "eval_split: validation -> test"]


def test_an_edge_is_flagged_unless_nothing_lies_beyond_it():
    space = {"learning_rate": [1e-4, 2e-4, 4e-4], "advantage_clip": [1, 2, 4], "group_size": [1, 2, 4]}
    for winner in range(3):
        shutil.rmtree("results", ignore_errors=True)
        record = chosen(*((0, n == winner) for n in range(3)), tune={"trials": 3, "space": space})
        places = {key: space[key].index(float(text)) for key, text in record.best.values.items()}
        edges = {key: ["lowest", None, "highest"][place] for key, place in places.items()}
        assert record.edges == {k: e for k, e in edges.items() if e and (k, e) != ("group_size", "lowest")}


def test_a_run_has_no_spec_until_it_is_chosen_and_a_later_seed_needs_no_new_choice():
    write_study()
    plan = started()
    assert not (RUN / "spec.yaml").exists() and plan.needs(str(RUN))[-1] == str(SEARCH / "winner.json")
    assert "unfinished" in tuning_table(plan.study.results).sections[0].rows[0]
    chosen((0, 0), (0, 1))
    assert FrozenPlan().needs(str(RUN)) == plan.needs(str(RUN))  # as a queued job sees it
    started(seeds=2)
    first, second = (read_spec(RUN.with_name(f"seed{seed}") / "spec.yaml") for seed in (0, 1))
    assert changes(first, second) == ["seed: 0 -> 1"]


def test_a_choice_is_made_again_only_while_no_run_rests_on_it():
    chosen((0, 0), (0, 1))
    write_study(tune={"trials": 3})
    assert started().unchosen == {RUN} and not (RUN / "spec.yaml").exists()
    pretend(SEARCH / "trial03-seed1000", 0, 0.5)
    assert select(SEARCH).winner == 2
    pretend(RUN, 0, 0)
    for keys, message in [
        ({"tune": {"trials": 4}}, "was chosen among other trials"),
        ({"tune": {"trials": 4}, "methods": "per"}, "was chosen among other trials"),
        ({"tune": {"trials": 3}, "kl_loss": 1, "methods": "per"}, "kl_loss: 0.0 -> 1.0"),
    ]:
        write_study(**keys)
        with pytest.raises(UserError, match=message):
            Plan({"study": "mine.yaml"}).check_stored_runs()
    with pytest.raises(UserError, match="holds a tuned study"):
        Plan({"study": "mine.yaml", "tune": None}).check_stored_runs()
    write_study(tune={"trials": 3, "more_trials": {"on_policy": 5}})
    assert started().unchosen == {RUN.parents[1] / "on_policy-trials_5/seed0"}


def published_choice():
    """Of trial 2, in a folder that has lost everything else."""
    chosen((0, 0), (0, 1))
    Path("results/published/mine").mkdir(parents=True)
    record = gather(Path("results/mine"))
    shutil.copy("results/mine/tuning.json", "results/published/mine")
    assert not Plan({"study": "mine.yaml", "reuse_tuning": True}).tuning.reused  # it was made here
    shutil.rmtree("results/mine")
    return record[0]


def test_a_published_choice_is_reused_only_on_request_and_spares_only_its_own_trials():
    record = published_choice()
    assert SEARCH / "trial01-seed1000" in Plan({"study": "mine.yaml"}).runs
    for _ in range(2):  # a second start sees the choice that the first wrote
        plan = started(reuse_tuning=True, methods="on_policy,per")
        assert {folder.parent.name for folder in plan.runs if "trials" in folder.parts} == {"per"}
        assert not any("winner" in file for file in plan.needs(str(RUN)))
    spec = read_spec(RUN / "spec.yaml").model_dump()
    assert all(spec[key] == float(value) for key, value in record.trials[1].values.items())
    assert record in gather(Path("results/mine"))


def test_a_published_choice_is_not_reused_under_other_keys_or_over_ones_own():
    published_choice()
    with pytest.raises(UserError, match="tuned frozenlake/on_policy with other keys"):
        started(reuse_tuning=True, temperature=0.5)
    with pytest.raises(UserError, match="no tuned study is published as other"):
        started(reuse_tuning=True, name="other")
    chosen((0, 1), (0, 0))
    with pytest.raises(UserError, match="has made a choice of its own"):
        started(reuse_tuning=True)


def test_a_damaged_record_is_named():
    chosen((0, 0), (0, 1))
    (SEARCH / "winner.json").write_text(
        (SEARCH / "winner.json").read_text().replace('"winner":2', '"winner":7')
    )
    with pytest.raises(UserError, match=r"winner\.json, search 1: winner: .* Restore the file"):
        gather(SEARCH.parents[2])


@pytest.mark.slow
def test_a_dry_run_counts_every_job_that_is_left(tmp_path):
    def counts(*config):
        output = command("snakemake", "-n", "--quiet", "rules", "--config", *config, cwd=tmp_path)
        return [int(re.search(rf"{rule}\s+(\d+)\n", output)[1]) for rule in ("train", "select")]

    lay_out(tmp_path)
    assert counts("study=leaderboard") == [3 * (14 * 6 + 2 * 24 + 18 * 5), 3 * 18]
    assert not (tmp_path / "results").exists()
