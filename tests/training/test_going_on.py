"""Runs that are extended, moved, edited, damaged or stuck."""

import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from PIL import Image
from support import (
    BIN,
    SHORT,
    assert_same_run,
    assignments,
    metrics,
    spec_for,
    stop_during,
    train,
    wait_for,
    write_setting,
)

from freshper.config.resolve import resolve
from freshper.errors import UserError
from freshper.runs.folder import RunFolder
from freshper.runs.identity import spec_conflicts
from freshper.runs.start_weights import setup_folder
from freshper.training.standalone import check_data
from freshper.training.warm_start import start_weights
from freshper.workflow.status import status_of

UNTRAINED = {"warm_start": {"reaches": 0, "check_episodes": 1}}


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FRESHPER_SETUPS", str(tmp_path / "setups"))


@pytest.mark.parametrize("first", [2, 3])
def test_an_extended_run_equals_one_that_was_planned_as_long(text_model, first):
    def spec(iterations):
        return spec_for(text_model, iterations=iterations, lr_schedule="constant", capacity=20)

    short = (train(Path("run"), spec(first)) / "policy/model.safetensors").read_bytes()
    assert_same_run(train(Path("run"), spec(5)), train(Path("long"), spec(5)))
    assert Path(f"run/policies/00000{first}/model.safetensors").read_bytes() == short


@pytest.mark.parametrize(
    ("keys", "why"),
    [({}, "its learning rate follows"), ({"method": "per", "lr_schedule": "constant"}, "as β does")],
)
def test_a_run_whose_schedule_follows_its_length_says_why_it_cannot_be_extended(text_model, keys, why):
    train(Path("run"), spec_for(text_model, iterations=1, **keys))
    with pytest.raises(UserError, match=f"cannot be extended, because .*{why}"):
        train(Path("run"), spec_for(text_model, iterations=2, **keys))
    assert RunFolder(Path("run")).is_finished()


def write_data(name, *extra):
    Path(name).write_text("question,answer\n" + "".join(f"{q},1\n" for q in [*"abcdefghij", *extra]))
    return name


def test_the_same_data_at_a_new_path_goes_on_and_other_data_is_refused(caplog):
    def spec(path):
        return resolve("gsm8k", overrides=SHORT | UNTRAINED | {"data": path})

    stop_during(1, Path("run"), spec(write_data("old.csv")))
    with pytest.raises(UserError, match=r"rules.data: old.csv -> other.csv"):
        train(Path("run"), spec(write_data("other.csv", "more")))
    Path("old.csv").rename("new.csv")
    with caplog.at_level("INFO"):
        assert len(metrics(train(Path("run"), spec("new.csv")))) == 5
    assert "Resuming after iteration 1" in caplog.text and "Making the start weights" not in caplog.text


def test_a_retrieval_server_may_move():
    old, new = (
        resolve(
            "nq_search",
            overrides={"retriever": {"kind": "server", "url": f"http://localhost:{n}", "retries": n}},
        )
        for n in (1, 2)
    )
    assert spec_conflicts(old, new) == []


def test_a_row_that_the_model_cannot_be_shown_is_found_before_any_update(text_model, vision_model):
    long = spec_for(text_model, "gsm8k", data=write_data("long.csv", "x" * 5000))
    with pytest.raises(UserError, match=r"long.csv, \w+ 12: its prompt has 5,0\d\d tokens"):
        train(Path("run"), long)
    assert not Path("run/metrics.jsonl").exists()
    train(Path("run"), spec_for(text_model, "gsm8k", data=write_data("mended.csv"), iterations=1))
    for name, size in {"fine": (28, 28), "strip": (2010, 10)}.items():
        Image.new("RGB", size).save(f"{name}.png")
    Path("pictures.csv").write_text("question,answer,image\na,1,fine.png\nb,1,fine.png\nc,1,strip.png\n")
    with pytest.raises(UserError, match=r"pictures.csv, \w+ 4: the model cannot take its picture"):
        check_data(spec_for(vision_model, "geoqa", data="pictures.csv"))


GAME = """
import pathlib, time
from freshper.envs import Env, Observation, Step

class Game(Env):
    def start(self, seed, split):
        return Observation("go")

    def act(self, reply):
        while pathlib.Path("hang").exists():
            pathlib.Path("hanging").touch()
            time.sleep(1)
        return Step(Observation(""), len(reply) % 2)
"""


@pytest.mark.slow
def test_an_environment_that_hangs_does_not_outlive_sigterm(text_model):
    Path("game.py").write_text(GAME)
    write_setting(Path(), "game", "game:Game", {"max_turns": 1})
    keys = SHORT | {"model": text_model, "iterations": 9999, "checkpoint_every": 1, "stop_patience": 1}
    run = RunFolder(Path("run"))
    with subprocess.Popen(
        [BIN / "freshper", "train", "--env", "game", "--out", "run", *assignments(keys)]
    ) as job:
        try:
            wait_for(run.saved, job)
            Path("hang").touch()
            wait_for(Path("hanging").exists, job)
            job.send_signal(signal.SIGTERM)
            assert job.wait(120) == 143
        finally:
            job.kill()
    assert "Game.act has not returned" in run.last_error() and run.saved()


@pytest.mark.parametrize("name", ["model/model.safetensors", "model/tokenizer.json", "warm_start.json"])
def test_a_damaged_warm_start_is_made_again(name):
    spec = resolve("frozenlake", overrides=UNTRAINED)
    whole = (start_weights(spec, {}).parent / name).read_bytes()
    (setup_folder(spec) / name).write_bytes(whole[:100])
    assert (start_weights(spec, {}).parent / name).read_bytes() == whole


def test_damage_to_a_finished_run_is_mended_or_named_and_stops_no_other(text_model):
    spec, first = spec_for(text_model), RunFolder(Path("study/runs/setting/arm/seed0"))
    result = (train(first.path, spec) / "result.json").read_text()
    first.result_file.write_text("")
    assert status_of(first).state != "finished"
    assert (train(first.path, spec) / "result.json").read_text() == result

    cut = RunFolder(shutil.copytree(first.path, Path("cut")))
    first.provenance_file.write_text(first.provenance_file.read_text()[:50])
    second = RunFolder(Path("study/runs/setting/arm/seed1"))
    second.path.mkdir()
    second.job_file.touch()
    train(second.path, spec_for(text_model, seed=1, iterations=1))
    with pytest.raises(UserError, match=r"(?s)seed0/provenance\.json is damaged.*--retrain"):
        train(first.path, spec)

    cut.rewrite_metrics(cut.metrics()[:3])
    assert status_of(cut).state == "unreadable"
    cut.result_file.unlink()
    with pytest.raises(UserError, match="only 3 of the run's 5 rows"):
        train(cut.path, spec)
