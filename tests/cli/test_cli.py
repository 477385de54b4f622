import io
import json
import logging
import re
import shutil
import sys
from importlib.util import find_spec

import pytest
from support import ROOT, SHORT, assignments, command, edit, metrics

from freshper import cli
from freshper.envs import make
from freshper.preflight import doctor
from freshper.runs import episode_log
from freshper.runs.folder import RunFolder


@pytest.fixture
def freshper(tmp_path, monkeypatch, capsys):
    """Runs the command line in this process. Returns what it printed, or its error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(doctor, "_has_slurm", lambda: False)  # tests/cluster has a SLURM of its own
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(
            logging.getLogger("freshper"),
            name,
            [] if name == "handlers" else getattr(logging.getLogger("freshper"), name),
        )

    def run(*words, ok=True, typed=""):
        monkeypatch.setattr(sys, "argv", ["freshper", *map(str, words)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        with pytest.raises(SystemExit) as ended:
            cli.main()
        assert (ended.value.code == 0) == ok, ended.value.code
        printed = capsys.readouterr().out
        return ended.value.code if isinstance(ended.value.code, str) else printed

    return run


def _check_what_is_shown_of_a_run(freshper, run):
    rows = metrics(run)
    reward = sum(row["train_score"] for row in rows[1:]) / 4
    assert re.search(rf"{reward:.3f} +success {rows[-1]['eval_success']:.3f}", freshper("status", run))
    for row in rows[1:]:
        lines = freshper("episodes", run, "--iteration", row["iteration"], "--json").splitlines()
        logged = [json.loads(line) for line in lines]
        assert len(logged) == row["episodes"] - rows[row["iteration"] - 1]["episodes"]
        assert sum(one["success"] for one in logged) / len(logged) == pytest.approx(row["train_success"])
        assert all(one["problem"] is not None and one["turns"][0]["note"] for one in logged)


def test_train_then_status_then_eval(freshper, text_model, tmp_path):
    keys = assignments(SHORT | {"model": text_model, "eval_episodes": 64})
    words = ("train", "--env", "FrozenLake", "--method", "on-policy", "--seed", 3, "--out", "a run", *keys)
    freshper(*words)
    written = (tmp_path / "a run/metrics.jsonl").read_text()
    freshper(*words)
    assert (tmp_path / "a run/metrics.jsonl").read_text() == written
    assert re.search(r"finished\s+4/4", freshper("status", "a run"))
    _check_what_is_shown_of_a_run(freshper, tmp_path / "a run")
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
        ("episodes nothing", "is no run"),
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
    assert env.board() in watched and "> <answer>" in watched and "It chose" in watched


def test_play_says_why_a_reply_scored(freshper):
    printed = freshper("play", "--env", "gsm8k", typed="\x1b[2J\n" * 3)
    assert r'0. The answer "\x1b[2J" does not match' in printed and re.search(r"Reference +\d+\n", printed)


def test_status_watches_until_the_runs_have_finished(freshper, tmp_path, monkeypatch):
    run = shutil.copytree(
        ROOT / "tests/formats/v3/study/runs/frozenlake_vlm/fifo-replay_ratio_2.0/seed0", "run"
    )
    (tmp_path / run / "result.json").rename("later")
    monkeypatch.setattr("time.sleep", lambda _: (tmp_path / "later").rename("run/result.json"))
    assert re.findall(r"^1 (\w+)$", freshper("status", run, "--watch"), re.M) == ["stopped", "finished"]
    assert "has no log" in freshper("episodes", run, ok=False)


@pytest.fixture
def logged(tmp_path):
    """Write a log of six iterations in two files, with an evaluation between them, and return its run."""
    run = RunFolder(tmp_path / "results/s/runs/e/m/seed0")
    turn = {"observation": "Go", "reply": "[red]\x1b]0;x\x07\nIteration", "reward": 0.5, "note": "as said"}
    episodes = [
        {"iteration": n // 4 + 1, "kind": "train", "episode": n, "problem": n % 5, "success": n % 3 == 0}
        | {"score": 1.0, "stop": ["finished", "reply_cut"][n % 2], "turns": [turn]}
        for n in range(24)
    ]
    uses = [
        {"iteration": iteration, "episode": n, "is_replay": n < 8, "age": 9, "weight": 0.5}
        for iteration in (3, 6)
        for n in [2, 7, 7, 7, 5, 5, *[9] * 5]
    ]
    evaluated = episodes[8] | {"kind": "eval", "split": "test", "episode": None}
    for rows in (episodes[:12], [evaluated], episodes[12:]):
        episode_log.write(run, "episodes", rows)
    for rows in (uses[:11], uses[11:]):
        episode_log.write(run, "uses", rows)
    run.spec_file.touch()
    return run.path


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", range(24)),
        *[(f"--iteration {n}", range(4 * n - 4, 4 * n)) for n in (1, 3, 4, 6)],
        ("--iteration 7", []),
        ("--problem 0 --failed", [5, 10, 20]),
        ("--cut --limit 2", [21, 23]),
        ("--eval --iteration 3", [None]),
        ("--most-replayed", [7, 5, 2]),
        ("--most-replayed --iteration 1", [2]),
    ],
)
def test_episodes_are_filtered(freshper, logged, words, expected):
    lines = freshper("episodes", logged, "--json", *words.split()).splitlines()
    assert [json.loads(line)["episode"] for line in lines] == list(expected)


def test_episodes_are_shown_as_plain_text_with_neither_torch_nor_pandas(freshper, logged):
    program = (
        "import atexit, sys, freshper.cli\n"
        "atexit.register(lambda: print('Imported:', *sys.modules.keys() & {'torch', 'pandas'}))\n"
        "freshper.cli.main()"
    )
    printed = command(sys.executable, "-c", program, "episodes", "e/m/seed0", "--most-replayed", "--limit=1")
    assert r"[red]\x1b]0;x\x07" in printed and printed.count("\nIteration") == 0 and "Imported:\n" in printed
    assert "as said" in printed and "6, the last in iteration 6 (age 9, weight 0.5)" in printed

    (logged / "log/episodes/0000006.parquet").write_text("torn")
    assert "0000006.parquet" in freshper("episodes", "s", ok=False)


def test_the_doctor_counts_runs_and_gpu_hours(freshper):
    found = freshper("doctor", "envs=gsm8k", "methods=per,freshper", "seeds=2", "gpus=1", "hours=3")
    assert "Runs: 6," in found and "at most 21 if" in found  # six runs and a warm start, three hours each


def test_the_version_and_a_methods_keys_are_listed(freshper, tmp_path):
    assert re.fullmatch(r"freshper \d+\.\d+\.\d+\n", freshper("--version"))
    assert "method=rtpg" in freshper("keys") and "gae_lambda = 0.95" in freshper("keys", "PPO")
    shutil.copy(ROOT / "examples/surprise.py", tmp_path)
    listed = freshper("keys", "surprise:Surprise")
    assert re.search(r"boost = 1.0 +How much each nat", listed) and "capacity = 50000" in listed
    assert "Did you mean 'freshper'" in freshper("keys", "fresper", ok=False)


def example(freshper, folder, name, *keys):
    """Runs the command at the top of an example, in a copy of the examples."""
    shutil.copytree(ROOT / "examples", folder, dirs_exist_ok=True)
    [typed] = re.findall(r"^ *freshper (train .*)$", (folder / f"{name}.py").read_text(), re.MULTILINE)
    freshper(*typed.split(), *keys)
    return metrics(next(folder.glob("runs/*")))


@pytest.mark.slow
def test_the_example_environment_is_learnt(freshper, tmp_path):
    first, *_, last = example(freshper, tmp_path, "guess")
    assert 0.1 < first["eval_success"] < last["eval_success"]


def test_the_example_loss_trains_and_logs_its_own_figure(freshper, tmp_path, text_model):
    last = example(freshper, tmp_path, "soft_clip", *assignments(SHORT | {"model": text_model}))[-1]
    assert 0.5 < last["loss_trust"] < 1 and last["grad_norm"] > 0


def test_the_example_method_draws_other_episodes_and_keeps_its_source(freshper, tmp_path, text_model):
    keys = SHORT | {"model": text_model, "batch_size": 32, "iterations": 2}
    rows = example(freshper, tmp_path, "surprise", *assignments(keys))
    words = ("train", "--env", "frozenlake", *assignments(keys))
    freshper(*words, "--out", "plain")
    freshper(*words, "--out", "unboosted", "--method", "surprise:Surprise", "boost=0")
    assert metrics(tmp_path / "unboosted") == metrics(tmp_path / "plain") != rows
    [code] = json.loads((tmp_path / "runs/surprise/provenance.json").read_text())["code"].values()
    assert code["source"] == (ROOT / "examples/surprise.py").read_text()


def test_status_marks_a_run_whose_code_data_or_model_has_changed(freshper, tmp_path, text_model):
    model = shutil.copytree(text_model, tmp_path / "model")
    (tmp_path / "edited_later.py").write_text(
        "from freshper.methods import OnPolicy\n\nclass Mine(OnPolicy):\n    version = 1\n"
    )
    (tmp_path / "sums.csv").write_text("question,answer\n" + "".join(f"{n}+1?,{n + 1}\n" for n in range(40)))
    keys = assignments(SHORT | {"model": model, "iterations": 1, "warm_start": "null", "data": "sums.csv"})
    freshper("train", "--env", "gsm8k", "--method", "edited_later:Mine", "--out", "run", *keys)
    assert "out of date" not in freshper("status", "run")

    edit(tmp_path / "edited_later.py", "version = 1", "version = 22")
    edit(tmp_path / "sums.csv", "39+1?,40", "39+2?,41")
    (model / "generation_config.json").write_text("{}")
    printed = command("freshper", "status", "run")  # this process has the old code
    assert "finished, out of date" in printed
    changed = re.findall(r"Changed since run trained: the (.+?)(?::|$)", printed, re.MULTILINE)
    assert sorted(changed) == ["code of edited_later", "data", "files of the model"]

    (tmp_path / "sums.csv").unlink()
    assert "cannot be checked against its data" in freshper("status", "run")
