import re
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support import command

from freshper.config.resolve import resolve
from freshper.engines.shapes import MODELS
from freshper.envs import env_factory
from freshper.errors import UserError
from freshper.policy.source import ModelSource
from freshper.preflight import check_node, random_models
from freshper.preflight.check_node import Findings, describe, judge, plan_trial, run_trial
from freshper.preflight.random_models import skeleton, write_model
from freshper.rollout.chat import Chat

PUBLISHED = {"0.5B": 494_032_768, "VL-3B": 3_754_622_976, "7B": 7_615_616_512}


@pytest.mark.parametrize("name", MODELS)
def test_the_shapes_have_the_published_number_of_parameters(name):
    assert skeleton(MODELS[name]).num_parameters() == PUBLISHED[name]


@pytest.mark.parametrize(
    ("name", "gpus", "ranks", "batch"), [("0.5B", 8, 1, 128), ("VL-3B", 8, 4, 128), ("7B", 4, 4, 64)]
)
def test_a_trial_has_the_papers_values_and_its_share_of_the_gpus(name, gpus, ranks, batch):
    trial = plan_trial(name, gpus, small=False, keys={})
    paper = resolve(trial.spec.env, "freshper", "paper")
    assert (trial.ranks, trial.spec.batch_size, paper.model) == (ranks, batch, trial.model.hub_name)
    kept = {"device", "dtype", "zero_stage", "kl_loss", "context", "micro_batch_tokens", "kv_cache_gb"}
    assert trial.spec.model_dump(include=kept) == paper.model_dump(include=kept)


def test_weights_load_whole_and_give_uneven_logits(tmp_path, monkeypatch):
    monkeypatch.setattr(random_models, "_POOL_SIZE", 100_003)
    write_model(skeleton(MODELS["7B"].shrunk()), tmp_path)
    network = ModelSource(tmp_path).load_network(torch.float32)
    assert len(network.lm_head.weight.unique(dim=0)) == network.config.vocab_size
    assert network(torch.arange(50)[None]).logits.std().item() == pytest.approx(2, rel=0.1)


def test_one_episode_of_a_wave_all_but_fills_the_context(tmp_path):
    trial = plan_trial("VL-3B", 1, small=False, keys={})
    write_model(skeleton(trial.model.shrunk()), tmp_path)
    chat, envs = Chat(ModelSource(tmp_path)), [env_factory(trial.spec)() for _ in range(2)]
    openings = [chat.prompt(env.reset(7)) for env in envs]
    steps = envs[0].step_all(envs, ["", ""])
    long, short = (
        len(opening.tokens + chat.next_prompt(opening, [99], step.observation).tokens)
        + 2 * trial.spec.reply_tokens
        for opening, step in zip(openings, steps, strict=True)
    )
    assert short < 600 and trial.spec.context - 16 < long <= trial.spec.context
    assert steps[0].reward != steps[1].reward


ROW = {
    "iteration": 1,
    "logprob_gap": 0.01,
    "grad_norm": 2.0,
    "replay_kl": 1.0,
    "drift": 0,
    "memory_node_gb": 1,
}
ROW |= {"tokens": 1, "tokens_trained": 1, "time_collect": 1, "time_update": 1}
HEALTHY = Findings([{}, ROW, ROW, ROW], "", {"vllm": 100, "transformers": 105}, 0.02, 0.05)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({"rows": [{}, ROW | {"grad_norm": 0}, ROW, ROW]}, "gradient"),
        ({"rows": [{}, ROW | {"replay_kl": 0}, ROW, ROW]}, "hardly"),
        ({"rows": [{}, ROW, ROW, ROW | {"drift": 1.0}]}, "other weights"),
        ({"gradient_error": float("nan")}, "fast_kernels=false"),
    ],
)
def test_a_narrow_gap_alone_does_not_pass(fault, said):
    judge(HEALTHY)
    with pytest.raises(UserError, match=said):
        judge(replace(HEALTHY, **fault))


def test_the_other_sampler_is_advised_only_if_it_is_clearly_faster():
    faster = replace(HEALTHY, speeds={"vllm": 100, "transformers": 200})
    assert [describe(one)["samplers"].split("=")[1] for one in (HEALTHY, faster)] == ["vllm", "transformers"]


def test_a_key_that_would_empty_the_check_is_refused():
    with pytest.raises(UserError, match="unknown key 'iterations'"):
        plan_trial("7B", 8, small=False, keys={"iterations": 1})


def test_weights_that_would_not_fit_the_disk_are_not_written(tmp_path):
    trial = plan_trial("7B", 8, small=False, keys={})
    huge = replace(trial.model, text=trial.model.text | {"vocab_size": 10**12})
    with pytest.raises(UserError, match="--scratch"):
        run_trial(replace(trial, model=huge), tmp_path, tmp_path / "log", 60)
    assert not list(tmp_path.iterdir())


def test_a_failure_names_its_cause_and_the_next_model_still_runs(tmp_path, monkeypatch, capsys):
    trainer = tmp_path / "python"  # stands in for torchrun, whose last argument is the spec
    trainer.write_text(
        '#!/bin/sh\nfor spec; do :; done\necho log\necho "out of memory" >"${spec%/*}/error.txt"\nexit 1\n'
    )
    trainer.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(trainer))
    monkeypatch.setattr(check_node, "find_spec", lambda engine: engine)
    monkeypatch.setattr(check_node.signal, "signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    assert not check_node.check_models(["0.5b", "7b"], {}, small=True, minutes=10, scratch=tmp_path)
    assert len(re.findall("FAIL +before the first iteration: out of memory", capsys.readouterr().out)) == 2
    logs = {path.name: path.read_text() for path in tmp_path.iterdir() if path != trainer}
    assert logs == {"node-check-0.5B.log": "log\n", "node-check-7B.log": "log\n"}


@pytest.fixture
def shared_vllm_cache(monkeypatch):
    """With an empty cache, vLLM starts a second process only to inspect the model's class."""
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(Path.home() / ".cache/vllm"))


@pytest.mark.engines
@pytest.mark.usefixtures("shared_vllm_cache")
def test_the_largest_model_passes_at_a_small_size_and_leaves_no_files(tmp_path):
    words = ("7B", "--small", "--scratch", tmp_path, "--minutes=60")  # CI's cores are shared
    printed = command("freshper", "check-node", *words, cwd=tmp_path)
    [gap] = re.findall(r"log-prob gap .* (\S+) after training", printed)
    assert "ZeRO-3" in printed and 0 < float(gap) < 0.1
    assert all(line in printed for line in ("peak memory", "use sampler=", "to start again"))
    assert not list(tmp_path.iterdir())


@pytest.mark.engines
@pytest.mark.usefixtures("shared_vllm_cache")
def test_the_vision_model_passes_without_resuming_where_no_checkpoint_fits(tmp_path, monkeypatch):
    trial = plan_trial("VL-3B", 1, small=True, keys={})
    room = 8 * skeleton(trial.model).num_parameters()
    monkeypatch.setattr(check_node.shutil, "disk_usage", lambda _: SimpleNamespace(free=room))
    findings = run_trial(trial, tmp_path, tmp_path / "log", 3600)
    judge(findings)
    assert trial.spec.zero_stage == 2 and 0 < findings.rows[-1]["logprob_gap"] < 0.1
    assert findings.resuming.startswith("not tried, since it needs")
