import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from support import BIN, SHORT, assert_same_run, assignments, command, metrics, wait_for

pytestmark = pytest.mark.engines
SETTINGS = {"text": "frozenlake", "vision": "frozenlake_vlm"}


def train_words(kind, model, folder, **keys):
    keys = SHORT | {"model": model, "learner": "deepspeed", "learning_rate": 2e-3} | keys
    return ["-m", "freshper", "train", "--env", SETTINGS[kind], "--out", str(folder), *assignments(keys)]


@pytest.mark.parametrize("kind", SETTINGS)
@pytest.mark.usefixtures("importable_helpers")
def test_vllm_scores_as_transformers_does_through_weight_syncs(request, kind, tmp_path):
    script = Path(__file__).with_name("vllm_checks.py")
    assert "passed" in command("python", script, request.getfixturevalue(f"{kind}_model"), tmp_path)


@pytest.mark.parametrize("kind", SETTINGS)
def test_two_ranks_train_with_both_engines_and_both_samplers_load_the_policy(
    request, torchrun, kind, tmp_path
):
    model = request.getfixturevalue(f"{kind}_model")
    printed = torchrun(2, *train_words(kind, model, tmp_path, sampler="vllm", zero_stage=3, kl_loss=0.05))
    assert "Traceback" not in printed  # one at exit leaves the status 0
    rows = metrics(tmp_path)
    first = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[0])
    assert first["memory_node_gb"] > 1.5 * first["memory_peak_gb"]  # the two ranks know each other
    assert len(rows) == 5 and max(row["logprob_gap"] for row in rows) < 1e-3
    assert (tmp_path / "policy/model.safetensors").read_bytes() != (model / "model.safetensors").read_bytes()
    words = ("eval", tmp_path / "policy", "--env", SETTINGS[kind], "eval_episodes=8")
    scored = json.loads(command("freshper", *words, "sampler=vllm").splitlines()[-1])
    assert (scored["success"], scored["valid"]) == (rows[-1]["eval_success"], rows[-1]["eval_valid"])
    assert json.loads(command("freshper", *words, "sampler=transformers").splitlines()[-1])["episodes"] == 8


def test_two_ranks_make_a_warm_start_that_is_not_cached(torchrun, tmp_path):
    keys = assignments(SHORT | {"iterations": 1, "learner": "deepspeed", "warm_start.reaches": 0})
    env = os.environ | {"FRESHPER_SETUPS": str(tmp_path / "setups")}
    printed = torchrun(
        2, "-m", "freshper", "train", "--env", "frozenlake", "--out", tmp_path / "run", *keys, env=env
    )
    assert printed.count("Making the start weights") == 1 and len(metrics(tmp_path / "run")) == 2


def test_two_ranks_resume_exactly(torchrun, text_model, tmp_path):
    def words(name):
        return train_words(
            "text", text_model, tmp_path / name, iterations=12, capacity=20, checkpoint_every=99
        )

    rows = tmp_path / "stopped/metrics.jsonl"
    with subprocess.Popen([BIN / "torchrun", *torchrun.place(2), *words("stopped")]) as first:
        wait_for(lambda: rows.exists() and rows.read_text().count("\n") >= 4, first)
        first.send_signal(signal.SIGTERM)
    assert "Resuming after iteration" in torchrun(2, *words("stopped"))
    torchrun(2, *words("whole"))
    assert_same_run(tmp_path / "stopped", tmp_path / "whole")
