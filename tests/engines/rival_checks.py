"""Run under torchrun: each rival with DeepSpeed, vLLM and pictures, and each loss against one process."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from support import RIVALS, STALE_LOSSES, first_tasks, spec_for

from freshper.config.spec import RunSpec
from freshper.learner.learner import Objective
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.rollout import vllm_sampler
from freshper.runs.folder import RunFolder
from freshper.training import checkpoints
from freshper.training.building import build_learner
from freshper.training.loop import TrainingLoop

model, scratch = map(Path, sys.argv[1:])
source, ranks = ModelSource(model), Ranks.join()
TOSS = {"environment": "support:PictureToss", "rules": {"max_turns": 1}, "temperature": 2}
OWN_KEYS = {"spear": {"replay_threshold": 0.2}}
engines, start_vllm = [], vllm_sampler.VllmSampler


def one_vllm(*arguments):
    """A process can hold only one. Each run loads its own weights into it."""
    engines.extend([] if engines else [start_vllm(*arguments)])
    return engines[0]


vllm_sampler.VllmSampler = one_vllm


def trainer(method, **keys):
    keys |= {"group_size": 2, "iterations": 6, "learning_rate": 1e-4, **OWN_KEYS.get(method, {})}
    spec = spec_for(model, "frozenlake_vlm", method, learner="deepspeed", sampler="vllm", **keys)
    loop = TrainingLoop(RunSpec(**spec.model_dump() | TOSS), source, ranks)
    loop.engines.sync_weights()
    return loop


for number, method in enumerate([*RIVALS, "batch_per"]):
    keys, folder = {"zero_stage": 2 + number % 2}, RunFolder(scratch / method)
    whole = trainer(method, **keys)
    for _ in range(3):
        whole.iterate()
    checkpoints.save(whole, [], folder)
    expected = [whole.iterate() for _ in range(3)]
    resumed = trainer(method, **keys)
    checkpoints.resume(resumed, folder)
    resumed.engines.sync_weights()
    assert [resumed.iterate() for _ in range(3)] == expected, method
    torch.testing.assert_close(
        *(dict(one.engines.learner.weights()) for one in (whole, resumed)), atol=0, rtol=0
    )
    if ranks.is_main_process:
        assert max(row["logprob_gap"] for row in expected) < 1e-3, method
        assert any(row.get("replay_uses") or row.get("batches_resampled") for row in expected), method
    sys.stdout.write(f"passed {method}\n")

random = np.random.default_rng(0)
batch = [
    replace(
        one, logprobs=one.logprobs - np.float32(random.normal(0, 1.5, len(one.logprobs)))
    ).with_advantages(a)
    for one, a in zip(whole.engines.play(first_tasks(whole.spec)), [1, -1, 0, 2, -2, 1, -1, 0.5], strict=True)
]
for name in STALE_LOSSES:
    updates = []
    for on, keys in ((Ranks(), {}), (ranks, {"learner": "deepspeed", "micro_batch_tokens": 1})):
        spec = spec_for(model, "frozenlake_vlm", loss=name, dual_clip=3, temperature=2, **keys)
        learner, objective = build_learner(spec, source, on), Objective(spec.parts().loss)
        learner.keep_proximal(source)
        updates.append([learner.step(batch, objective, 1e-4) for _ in range(2)])
    for alone, spread in zip(*updates, strict=True):
        assert (spread.loss, spread.grad_norm) == pytest.approx((alone.loss, alone.grad_norm), rel=2e-3), name
        assert spread.metrics == pytest.approx(alone.metrics) and alone.grad_norm > 0, name
    sys.stdout.write(f"passed {name}\n")
ranks.wait()
engines[0].close()
ranks.leave()
