import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from support import (
    BIN,
    SHORT,
    assert_log_agrees,
    assert_same_run,
    assignments,
    command,
    metrics,
    spec_for,
    wait_for,
)

from freshper.training.standalone import score

pytestmark = pytest.mark.engines


def train_words(env, folder, **keys):
    keys = SHORT | {"learner": "deepspeed", "learning_rate": 2e-3} | keys
    return ["-m", "freshper", "train", "--env", env, "--out", str(folder), *assignments(keys)]


@pytest.mark.parametrize("kind", ["text", "vision"])
@pytest.mark.usefixtures("importable_helpers")
def test_vllm_scores_as_transformers_does_through_weight_syncs(request, kind, tmp_path):
    script = Path(__file__).with_name("vllm_checks.py")
    assert "passed" in command("python", script, request.getfixturevalue(f"{kind}_model"), tmp_path)


def test_two_ranks_train_with_both_engines_and_both_samplers_load_the_policy(
    torchrun, vision_model, tmp_path
):
    keys = {"model": vision_model, "sampler": "vllm", "zero_stage": 3, "kl_loss": 0.05}
    printed = torchrun(2, *train_words("frozenlake_vlm", tmp_path, **keys))
    assert "Traceback" not in printed  # one at exit leaves the status 0
    rows, policy = metrics(tmp_path), tmp_path / "policy"
    assert_log_agrees(tmp_path)
    first = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[0])
    assert first["memory_node_gb"] > 1.5 * first["memory_peak_gb"]  # the two ranks know each other
    assert len(rows) == 5 and max(row["logprob_gap"] for row in rows) < 1e-3
    assert (policy / "model.safetensors").read_bytes() != (vision_model / "model.safetensors").read_bytes()
    printed = command(
        "freshper", "eval", policy, "--env", "frozenlake_vlm", "eval_episodes=8", "sampler=vllm"
    )
    scored = json.loads(printed.splitlines()[-1])
    assert (scored["success"], scored["valid"]) == (rows[-1]["eval_success"], rows[-1]["eval_valid"])
    assert score(spec_for(policy, "frozenlake_vlm", warm_start=None))["episodes"] == 8


def test_two_ranks_train_an_adapter_with_lag_and_vllm_loads_it(torchrun, text_model, tmp_path):
    keys = {"model": text_model, "sampler": "vllm", "zero_stage": 3, "kl_loss": 0.05, "lag": 1}
    keys |= {"lora_rank": 4, "learning_rate": 5e-2, "iterations": 3, "eval_episodes": 24, "eval_every": 3}
    torchrun(2, *train_words("frozenlake", tmp_path, **keys))
    assert_log_agrees(tmp_path)
    first, *_, last = rows = metrics(tmp_path)
    assert max(row["logprob_gap"] for row in rows) < 1e-3
    printed = command("freshper", "eval", tmp_path / "policy", "--env", "frozenlake")
    scored = json.loads(printed.splitlines()[-1])
    before, after = ((row["eval_score"], row["eval_valid"]) for row in (first, last))
    assert (scored["score"], scored["valid"]) == after != before


def test_two_ranks_make_their_start_weights_once_and_resume_exactly(torchrun, tmp_path):
    env = os.environ | {"FRESHPER_SETUPS": str(tmp_path / "setups")}
    keys = {"iterations": 12, "capacity": 20, "checkpoint_every": 99, "zero_stage": 2}
    stopped, whole = tmp_path / "stopped", tmp_path / "whole"
    printed = torchrun(2, *train_words("frozenlake", whole, **keys), env=env)
    assert printed.count("Making the start weights") == 1

    rows, words = stopped / "metrics.jsonl", train_words("frozenlake", stopped, **keys)
    with subprocess.Popen([BIN / "torchrun", *torchrun.place(2), *words], env=env) as first:
        wait_for(lambda: rows.exists() and rows.read_text().count("\n") >= 4, first)
        first.send_signal(signal.SIGTERM)
    assert "Resuming after iteration" in torchrun(2, *words, env=env)
    assert_same_run(stopped, whole)
    scored, last = score(spec_for(whole / "policy", warm_start=None)), metrics(whole)[-1]
    assert (scored["success"], scored["valid"]) == (last["eval_success"], last["eval_valid"])
