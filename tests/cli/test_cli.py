import io
import json
import re
import shutil
import sys
from importlib.util import find_spec

import pytest
from support import ROOT, SHORT, assignments, metrics, train

from freshper import cli
from freshper.config import methods as config_methods
from freshper.envs import make
from freshper.report import methods as report_methods
from freshper.cli import doctor
from freshper.workflow.plan import Plan


@pytest.fixture
def freshper(tmp_path, monkeypatch, capsys):
    """Runs the command line in this process. Returns what it printed, or its error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(doctor, "_has_slurm", lambda: False)  # tests/cluster has a SLURM of its own
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(cli.log, name, [] if name == "handlers" else getattr(cli.log, name))

    def run(*words, ok=True, typed=""):
        monkeypatch.setattr(sys, "argv", ["freshper", *map(str, words)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        with pytest.raises(SystemExit) as ended:
            cli.main()
        assert (ended.value.code == 0) == ok, ended.value.code
        printed = capsys.readouterr().out
        return ended.value.code if isinstance(ended.value.code, str) else printed

    return run


def test_train_then_status_then_eval(freshper, text_model, tmp_path):
    keys = assignments(SHORT | {"model": text_model, "eval_episodes": 64})
    words = ("train", "--env", "FrozenLake", "--method", "on-policy", "--seed", 3, "--out", "a run", *keys)
    freshper(*words)
    written = (tmp_path / "a run/metrics.jsonl").read_text()
    freshper(*words)
    assert (tmp_path / "a run/metrics.jsonl").read_text() == written
    assert re.search(r"finished\s+4/4", freshper("status", "a run"))
    scored = json.loads(
        freshper("eval", "a run/policy", "--env", "frozenlake", "--seed", 3, "eval_episodes=64")
    )
    assert scored["success"] == metrics(tmp_path / "a run")[-1]["eval_success"]

    (tmp_path / "a run/result.json").unlink()
    rows = [json.dumps({"iteration": i, "time_total": 30.0 * i}) + "\n" for i in range(2)]
    (tmp_path / "a run/metrics.jsonl").write_text("".join(rows) + '{"torn')
    assert re.search(r"stopped\s+1/4\s+0:01:30", freshper("status", "a run"))

    shutil.copytree(tmp_path / "a run", tmp_path / "results/s/runs/e/m/seed0")
    damaged = shutil.copytree(tmp_path / "a run", tmp_path / "results/s/runs/e/m/seed1")
    (damaged / "metrics.jsonl").write_bytes(rows[0].encode() + b"\0\xff\n" + rows[1].encode())
    status = freshper("status", "s")
    assert "1 stopped, 1 unreadable" in status and "seed1/metrics.jsonl, line 2 is damaged" in status


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train", "--env and --out"),
        ("train --env frozenlake --out r tau=0", "tau: should be greater than 0"),
        ("train --env frozenlake --out r lerning_rate=1", "Did you mean 'learning_rate'"),
        ("train --env frozenlake --out r model=./nowhere", "not a folder"),
        ("train --env gsm8k --out r data=nowhere.csv", "nowhere.csv"),
        ("train nowhere.yaml", "nowhere.yaml: No such file"),
        ("data x.csv --env sokoban_simple", "reads no data"),
        ("report nothing", "Run it first"),
        ("status", "holds no runs"),
    ],
)
def test_bad_input_names_its_cure(freshper, words, message):
    assert message in freshper(*words.split(), ok=False)


@pytest.mark.skipif(find_spec("vllm") is not None, reason="vLLM is installed")
def test_a_missing_engine_names_its_cure(freshper):
    assert "sampler=transformers" in freshper(
        "train", "--env", "gsm8k", "--out", "r", "sampler=vllm", ok=False
    )
    assert "FAIL  engines" in freshper("doctor", "envs=frozenlake", "sampler=vllm", ok=False)


def test_a_folder_of_other_files_is_left_alone(freshper, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "Snakefile").write_text("mine")
    assert "no run's folder" in freshper("train", "--env", "frozenlake", "--out", ".", ok=False)
    assert "already has Snakefile" in freshper("init", ".", ok=False)
    assert {path.name for path in tmp_path.iterdir()} == {"checkpoints", "Snakefile"}


def test_data_shows_how_a_file_was_understood(freshper, tmp_path):
    (tmp_path / "mine.csv").write_text("Question;Answer\nWhat is 2+2?;4\n")
    assert json.loads(freshper("data", "mine.csv", "--env", "gsm8k")) == {
        "question": "What is 2+2?",
        "answers": ["4"],
    }


def test_a_person_can_play_and_watch(freshper, text_model):
    env = make("frozenlake", "mini")
    env.reset(5)
    assert "Won, with score 1" in freshper(
        "play", "--env", "frozenlake", "--seed", 5, typed="\n".join(env.plan())
    )
    assert "Picture: " in freshper("play", "--env", "geoqa")
    watched = freshper("play", "--env", "frozenlake", "--seed", 5, "--model", text_model)
    assert env.board() in watched and "> <answer>" in watched


def test_the_doctor_counts_runs_and_gpu_hours(freshper):
    found = freshper("doctor", "envs=gsm8k", "methods=per,freshper", "seeds=2", "gpus=1", "hours=3")
    assert "Runs: 6," in found and "at most 21 if" in found  # six runs and a warm start, three hours each


@pytest.mark.slow
def test_the_docs_example_environment_trains(freshper, tmp_path):
    page = (ROOT / "docs/own-environment.md").read_text()
    for name, text in re.findall(r"`(\S+\.(?:py|yaml))`:\n\n```\w+\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    [typed] = re.findall(r"^freshper (train .*)$", page, re.MULTILINE)
    freshper(*typed.split())
    first, *_, last = metrics(tmp_path / "runs/guess")
    assert 0.1 < first["eval_success"] < last["eval_success"]


def test_the_docs_example_method_is_planned_trained_and_reported(freshper, text_model, monkeypatch):
    lines = re.findall(r"```python\n(.*)\n```", (ROOT / "docs/own-method.md").read_text())
    for module, line in zip((config_methods, report_methods), lines, strict=True):
        [(name, entry)] = eval(f"{{{line}}}", vars(module)).items()
        monkeypatch.setitem(module.METHODS, name, entry)
    plan = Plan(
        SHORT | {"name": "mine", "envs": "frozenlake", "methods": ["fifo", name], "model": str(text_model)}
    )
    updates = {spec.method: metrics(train(folder, spec))[-1]["updates"] for folder, spec in plan.runs.items()}
    assert updates == {"fifo": 4 * 3, name: 4 * (1 + 3)}
    assert "Fresh FIFO" in freshper("report", "mine")
