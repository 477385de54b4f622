"""Real sampler processes. The run without any, whose weights test_lag.py checks, is the reference."""

import json
import os
import random
import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import BIN, assert_log_agrees, assert_same_run, metrics, spec_for, train, wait_for, write_setting
from unsteady import SETTING, is_sprung, left_behind, mark_new_processes, set_trap

from freshper.errors import UserError
from freshper.runs.folder import RunFolder

pytestmark = pytest.mark.slow
KEYS = {"iterations": 6, "eval_every": 3, "learning_rate": 2e-3, "lag": 2, "checkpoint_every": None}


@pytest.fixture
def spec(text_model, tmp_path, monkeypatch, importable_helpers):
    monkeypatch.chdir(tmp_path)
    mark_new_processes(monkeypatch)
    write_setting(tmp_path, *SETTING)
    return lambda **keys: spec_for(text_model, "unsteady", **KEYS | keys)


@contextmanager
def started(folder, spec):
    RunFolder(folder).freeze(spec)
    with subprocess.Popen([BIN / "freshper", "train", folder / "spec.yaml"]) as job:
        try:
            yield job
        finally:
            job.kill()


def assert_same_to_rounding(first, second):
    assert metrics(first) == [pytest.approx(row, rel=1e-2, abs=1e-4) for row in metrics(second)]
    for key in ("tokens", "tokens_trained", "replay_checksum"):
        assert [row.get(key) for row in metrics(first)] == [row.get(key) for row in metrics(second)]
    assert (first / "episodes/final.jsonl").read_text() == (second / "episodes/final.jsonl").read_text()
    assert_log_agrees(first)


def test_delays_and_the_number_of_samplers_change_no_episode(spec):
    split, alone = train(Path("split"), spec(samplers=2)), train(Path("alone"), spec())
    assert_same_to_rounding(split, alone)
    # Each sampler plays whole batches, so training rounds alike too. Row 0 has the gap of an evaluation.
    assert metrics(split)[1:] == metrics(alone)[1:]
    assert len({(run / "policy/model.safetensors").read_bytes() for run in (split, alone)}) == 1
    assert not left_behind()

    rows = RunFolder(split).metrics()[1:]
    assert all(row["time_sampler_busy"] > 0 and row["time_learner_idle"] > 0 for row in rows)
    accounted = sum(row["time_sampler_busy"] + row["time_sampler_idle"] for row in rows)
    assert accounted < rows[-1]["time_total"]  # a mean over the samplers, not a sum


def test_samplers_share_a_batch_without_lag(spec):
    keys = {"lag": 0, "batch_size": 7, "eval_episodes": 1}
    assert_same_to_rounding(
        train(Path("split"), spec(samplers=2, **keys)), train(Path("alone"), spec(**keys))
    )


def test_a_run_killed_twice_equals_the_whole_run_and_leaves_no_sampler(spec):
    keys, run, chance = {"iterations": 40, "eval_every": 4}, RunFolder(Path("killed")), random.Random(0)
    for attempt in range(2):
        with started(run.path, spec(samplers=1, checkpoint_every=1, **keys)) as job:
            before = run.saved()
            wait_for(lambda: run.saved() != before, job)  # noqa: B023 (called at once)
            time.sleep(chance.uniform(0, 0.3))
        assert job.returncode == -9 and not left_behind(10), attempt
    train(run.path, spec(**keys))
    assert len(json.loads(run.provenance_file.read_text())["starts"]) == 3
    assert_same_run(run.path, train(Path("whole"), spec(**keys)))


@pytest.mark.parametrize(
    ("trap", "saved", "message"),
    [
        (("train", 2 * 8 + 1, "die"), 2, "sampler 0 was killed"),
        (("train", 2 * 8 + 1, "hang"), 2, "sampler 0 has kept the learner waiting for 5 seconds"),
        (("test", 8 + 1, "freeze"), 3, "sampler 0 has kept the learner waiting"),
        (("test", 2 * 8 + 1, "raise"), 6, "sampler 0 failed: ZeroDivisionError"),
    ],
)
def test_a_lost_sampler_ends_the_run_with_a_message_and_a_checkpoint(spec, trap, saved, message):
    run = RunFolder(Path("run"))
    set_trap(*trap)
    with pytest.raises(UserError, match=f"{message}.*saved after iteration {saved}"):
        train(run.path, spec(samplers=1, sampler_timeout=5))
    assert message in run.last_error() and run.saved() == [run.checkpoint(saved)] and not left_behind(2)
    assert_same_run(train(run.path, spec()), train(Path("whole"), spec()))
    assert not run.saved()


def test_a_sampler_that_runs_out_of_memory_ends_the_run_with_keys(spec, capfd):
    set_trap("train", 8 + 1, "overfill")
    with pytest.raises(UserError, match=r"(?s)ran out of memory.*saved after iteration 1.*parallel_episodes"):
        train(Path("run"), spec(samplers=1))
    assert "Traceback" not in capfd.readouterr().err


def test_a_hung_sampler_does_not_keep_the_run_from_saving_on_sigterm(spec):
    run = RunFolder(Path("run"))
    set_trap("train", 8 + 1, "hang")
    over = threading.Event()

    def terminate_once_it_waits():
        while not over.wait(0.01):
            if is_sprung() and len(run.metrics()) == 2 and not over.wait(0.5):
                os.kill(os.getpid(), signal.SIGTERM)
                return

    threading.Thread(target=terminate_once_it_waits).start()
    try:
        with pytest.raises(SystemExit, match="143"):
            train(run.path, spec(samplers=1, stop_patience=1, sampler_timeout=120))
    finally:
        over.set()
    assert run.saved() == [run.checkpoint(1)] and not left_behind(2)
