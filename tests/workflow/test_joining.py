import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from installed import build_wheel, copy_source, install, run
from support import ROOT, command, edit, wait_for
from tuned_study import SPACE, finish, started, write_study

from freshper.cli import join as joining
from freshper.cli.publish import publish_study
from freshper.errors import UserError
from freshper.report.tables.leaderboard import tuning_table
from freshper.runs.model_files import model_fingerprint
from freshper.tuning.records import read_records
from freshper.workflow.plan import Plan

PUBLISHED = Path("results/published/arena")
TUNE = {"space": SPACE | {"tau": [10, 100]}, "more_trials": {"on_policy": 3}}
OWN = "from freshper.methods import FreshPER\nclass Mine(FreshPER):\n    defaults = {}\n"


@pytest.fixture(scope="module")
def board(tmp_path_factory, text_model):
    """A folder in which a leaderboard has been trained and published."""
    folder = tmp_path_factory.mktemp("board")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_study("arena.yaml", TUNE, methods="on_policy,freshper")
        finish(started("arena.yaml"))
        publish_study("arena")
    return folder


@pytest.fixture
def clone(board, tmp_path, monkeypatch):
    """Another machine, which has only what was published."""
    shutil.copytree(board / PUBLISHED, tmp_path / PUBLISHED)
    shutil.copy(board / "arena.yaml", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FRESHPER_SETUPS", "setups")
    return tmp_path


def own_method(name, defaults="{}"):
    Path(f"{name}.py").write_text(OWN.replace("{}", defaults))
    return f"{name}:Mine"


def test_with_nothing_published_the_command_says_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="no leaderboard called 'theirs' is published"):
        joining.join("freshper_is", leaderboard="theirs")


@pytest.mark.slow
def test_every_trial_is_published_apart_from_the_runs(board):
    runs, trials = (pd.read_csv(board / PUBLISHED / name) for name in ("runs.csv", "tables/tuning.csv"))
    assert len(runs) == 3 and set(runs.seed) == {0} and set(runs.eval_split) == {"test"}
    assert len(trials) == 2 + 2 + 3 and trials.winner.sum() == 3
    for row in trials.itertuples():
        folder = board / f"results/arena/trials/frozenlake/{row.method}/trial0{row.trial}-seed1000"
        assert row.validation == json.loads((folder / "result.json").read_text())["final_success"]
    assert "The values that tuning chose" in (board / PUBLISHED / "report.html").read_text()


@pytest.mark.slow
def test_another_machine_adds_an_arm_from_the_published_weights_and_only_with_the_same_budget(clone):
    finish(started("arena.yaml", methods="epochs"))
    [ours], [shipped] = clone.glob("setups/*/model"), clone.glob(f"{PUBLISHED}/start_weights/*/*/model")
    assert model_fingerprint(ours) == model_fingerprint(shipped)
    assert "now has 4" in publish_study("arena")
    assert len(read_records(PUBLISHED / "tuning.json")) == 4

    shutil.rmtree("results/arena")
    write_study("arena.yaml", {"trials": 3, "space": TUNE["space"]}, methods="uniform")
    finish(started("arena.yaml"))
    with pytest.raises(UserError, match=r"were not tuned alike: they differ in tune\.trials"):
        publish_study("arena")

    (ours / "tokenizer.json").write_text("{}")
    with pytest.raises(SystemExit, match="holds other start weights than the published"):
        Plan({"study": "arena.yaml"}).consider()


@pytest.mark.slow
def test_an_unfair_entry_is_refused_before_it_trains(clone):
    def refused(message, method, *ranges, **options):
        with pytest.raises(UserError, match=message):
            joining.join(method, list(ranges), **options)
        assert not list(clone.glob("results/arena+*/trials"))

    plain = own_method("plain_entry")
    refused("already among the arms", "freshper")
    refused("unknown published setting 'aime'.*--leaderboard NAME", plain, env=["aime"])
    refused("same values of learning_rate", plain, "learning_rate=1,2")
    refused("same values of iterations", plain, "iterations=9")
    refused("reply_tokens cannot be tuned", plain, "reply_tokens=9")
    refused("temperature: 0.99 -> 0.1", own_method("cold_entry", "{'temperature': 0.1}"))
    refused("rules.max_turns: 5 -> 9", own_method("long_entry", "{'max_turns': 9}"))
    Path("envs").mkdir()
    Path("envs/frozenlake.yaml").write_text((ROOT / "envs/frozenlake.yaml").read_text() + "ratio_clip: 0.3\n")
    refused("ratio_clip: 0.2 -> 0.3", plain)
    shutil.rmtree("envs")
    next(clone.glob(f"{PUBLISHED}/start_weights/*/*/model/tokenizer.json")).write_text("{}")
    refused("lacks the weights", plain)
    edit(PUBLISHED / "provenance.json", '"training": 1', '"training": 0')
    refused("protocol for training: version 0 -> 1", plain)


@pytest.mark.slow
def test_another_start_is_flagged_and_an_edit_is_refused_until_it_is_retrained(clone, monkeypatch):
    def train_here(file, cores):
        finish(started(file))

    monkeypatch.setattr(joining, "_train", train_here)
    edit(PUBLISHED / "tuning.json", '"curves":[[', '"curves":[[0.999,')
    joining.join(method := own_method("later_entry"))
    notes = tuning_table(Path("results/arena+mine/arena")).notes
    assert "against 0.999 for the rest" in notes[-1]

    edit(Path("later_entry.py"), "defaults = {}", "def priority(self, episode, output): return 1.0")
    del sys.modules["later_entry"]
    with pytest.raises(UserError, match=f"(?s)the code of {method}.*freshper join {method} --retrain"):
        joining.join(method)
    joining.join(method, retrain=True)
    assert "return 1.0" in Path("results/arena+mine/arena/provenance.json").read_text()
    assert len(list(clone.glob("results/arena+mine/superseded/1/*/*/*/*/result.json"))) == 3


@pytest.mark.slow
def test_from_a_wheel_one_command_joins_the_example_even_after_it_was_killed(board, tmp_path):
    source, home = copy_source(tmp_path / "source", ":!results", ":!tests"), tmp_path / "my work"
    shutil.copytree(board / PUBLISHED, source / PUBLISHED)
    shutil.copytree(ROOT / "results/published/leaderboard", source / "results/published/leaderboard")
    venv = install(build_wheel(source), tmp_path / "venv")
    shutil.rmtree(source)
    home.mkdir()
    shutil.copy(ROOT / "examples/surprise.py", home)

    join = (venv / "bin/freshper", "join", "surprise:Surprise", "boost=0.5,2", "--cores", 1)
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    with subprocess.Popen([*map(str, join)], cwd=home, env=env, stdout=subprocess.DEVNULL) as first:
        wait_for(lambda: list(home.glob("results/*/trials/*/*/*/.lock")), first)
        assert "another `freshper join`" in command(*join, cwd=home, env=env, ok=False)
        first.kill()
    output = run(*join, cwd=home)
    assert "2 trials over learning_rate, advantage_clip, group_size, tau, boost" in output
    assert "other code" not in output and "Surprise" in output and "FreshPER" in output
    among = home / "results/arena+surprise/arena"
    runs = pd.read_csv(among / "runs.csv")
    assert sorted(runs.method) == ["freshper", "on_policy", "on_policy", "surprise:Surprise"]
    assert runs.inputs.nunique() == 1  # the same weights and data
    trials = pd.read_csv(among / "tables/tuning.csv").query("trials == 2")
    assert (trials.groupby("trial")["tuned.learning_rate"].agg(["nunique", "size"]) == [1, 3]).all(axis=None)
    assert set(trials["tuned.boost"].dropna()) == {0.5, 2}
    assert "Making the start" not in next(home.glob("results/*/setups/*/warm_start.log")).read_text()
    assert "Nothing to be done" in run(*join, cwd=home)
    by_name = (venv / "bin/freshper", "join", "per", "--leaderboard", "leaderboard", "--env", "gsm8k")
    assert "per is already among the arms" in command(*by_name, cwd=home, env=env, ok=False)
