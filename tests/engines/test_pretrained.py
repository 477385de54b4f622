"""Real models on real rows. They come from the folder that FRESHPER_TEST_DATA names."""

import os
from pathlib import Path

import pytest
from support import assignments, command, metrics

pytestmark = [pytest.mark.engines, pytest.mark.download]
DATA = os.environ.get("FRESHPER_TEST_DATA")
BRIEF = {"iterations": 1, "batch_size": 2, "group_size": 2, "eval_episodes": 1, "replay_updates": 1}
BRIEF |= {"max_turns": 2, "reply_tokens": 6, "warm_start": "null", "entropy_bonus": 0.01, "kv_cache_gb": 0.5}
BRIEF |= {"micro_batch_tokens": 1}
FILES = {
    "nq_search": {"data": "nq/questions.jsonl", "corpus": "nq/corpus.jsonl"},
    "geoqa": {"data": "geoqa/problems.jsonl"},
}


@pytest.mark.skipif(not DATA, reason="FRESHPER_TEST_DATA is not set")
@pytest.mark.parametrize("env", FILES)
def test_a_pretrained_model_trains_on_both_engines(env, tmp_path):
    keys = assignments(BRIEF | {key: Path(DATA).resolve() / file for key, file in FILES[env].items()})
    command("freshper", "train", "--env", env, "--scale", "small", "--out", tmp_path, *keys)
    first, last = metrics(tmp_path)
    assert max(first["logprob_gap"], last["logprob_gap"]) < 1e-3 and last["grad_norm"] > 0
    assert (tmp_path / "policy/model.safetensors").exists()
