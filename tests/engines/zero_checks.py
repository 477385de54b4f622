"""Run under torchrun: every ZeRO stage against the torch learner. Prints a line for each check passed."""

import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from support import clipped_ratio, first_tasks, spec_for, trajectory

from freshper.learner import deepspeed_engine
from freshper.learner.storage import load_state, save_state
from freshper.policy import head
from freshper.policy.source import ModelSource
from freshper.ranks import TIMEOUT, Ranks
from freshper.training.building import build_collector, build_learner

text_model, vision_model, scratch = map(Path, sys.argv[1:])
ranks = Ranks.join()
LOSS = clipped_ratio(0.2, entropy_bonus=0.01)
CRITIC_LOSS = clipped_ratio(0.2, value_loss=0.5)
CONFIGS = [
    {"zero_stage": 1},
    {"zero_stage": 2},
    {"zero_stage": 3},
    {"zero_stage": 2, "cpu_offload": True},
    {"zero_stage": 3, "cpu_offload": True, "gradient_checkpointing": True},
]

THRESHOLDS = {"stage3_param_persistence_threshold": 0, "stage3_max_reuse_distance": 0}
# DeepSpeed's defaults, shrunk as a miniature policy is from a 7B model.
AS_AT_7B = {"stage3_param_persistence_threshold": 100, "stage3_max_reuse_distance": 25_000}
AS_AT_7B |= {"stage3_max_live_parameters": 25_000, "stage3_prefetch_bucket_size": 1250}
real_config = deepspeed_engine._config


def releasing_everything(*arguments):
    """ZeRO-3 keeps small parameters whole, and all of a miniature model's are small."""
    config = real_config(*arguments)
    config["zero_optimization"] |= THRESHOLDS
    return config


deepspeed_engine._config = releasing_everything
deepspeed_engine.BUCKET_SIZE = 50_000


def learner(folder, on=ranks, **keys):
    return build_learner(spec_for(folder, **{"micro_batch_tokens": 130} | keys), ModelSource(folder), on)


def states(learner, part):
    named = learner.engine.policy.stored_parameters()
    wholes = {name: learner.engine.state(parameter) for name, parameter in named}
    assert all(bool(state) == learner.ranks.is_main_process for state in wholes.values())
    return learner.ranks.broadcast({name: state[part].clone() for name, state in wholes.items() if state})


def played(folder, env):
    spec, rng = spec_for(folder, env=env), np.random.default_rng(0)
    episodes = build_collector(spec, ModelSource(folder)).play(first_tasks(spec))
    noise = [rng.normal(size=(2, len(e.logprobs))).astype(np.float32) for e in episodes]
    return [replace(e, advantages=a, value_targets=v) for e, (a, v) in zip(episodes, noise, strict=True)]


def gradients_match(folder, batch, keys, loss=LOSS, **both):
    # One episode at a time, so that nothing is shared.
    plain = learner(folder, Ranks(), max_grad_norm=1e9, micro_batch_tokens=1, **both)
    zero = learner(folder, learner="deepspeed", max_grad_norm=1e9, **keys | both)
    zero.score(batch)
    if keys["zero_stage"] == 3:
        assert not any(parameter.numel() for parameter in zero.engine.policy.network.parameters())
    for _ in range(2):  # a second step shows a gradient that was not cleared
        with patch.object(type(loss), "has_zero_gradient", return_value=False):
            expected = plain.step(batch, loss, 0.0)
        update = zero.step(batch, loss, 0.0)
        for ours, theirs in zip(update.outputs, expected.outputs, strict=True):
            np.testing.assert_allclose(ours.logprobs, theirs.logprobs, atol=1e-5, rtol=1e-6)
        np.testing.assert_allclose(
            [update.loss, update.grad_norm], [expected.loss, expected.grad_norm], rtol=1e-4
        )
        # Adam's first moment is 0.1 of the gradient after one step.
        torch.testing.assert_close(states(zero, "exp_avg"), states(plain, "exp_avg"), atol=1e-6, rtol=0)


def clipping_matches(batch, keys):
    plain = learner(text_model, Ranks(), max_grad_norm=0.01)
    zero = learner(text_model, learner="deepspeed", max_grad_norm=0.01, **keys)
    assert min(one.step(batch, LOSS, 0.0).grad_norm for one in (plain, zero)) > 0.1
    torch.testing.assert_close(states(zero, "exp_avg"), states(plain, "exp_avg"), atol=1e-8, rtol=1e-4)


def loss_is_a_token_mean(keys):
    zero = learner(text_model, learner="deepspeed", micro_batch_tokens=1, **keys)
    batch = [
        trajectory(replies=[(7,) * n], advantages=np.full(n, a, np.float32)) for n, a in [(1, 1), (3, -1)]
    ]
    batch = [
        replace(episode, logprobs=seen.logprobs)
        for episode, seen in zip(batch, zero.score(batch), strict=True)
    ]
    assert abs(zero.step(batch, clipped_ratio(0.2), 0.0).loss - 0.5) < 1e-5


def micro_batches_add_up(keys):
    weight = torch.nn.Linear(4, 1, bias=False)
    torch.nn.init.zeros_(weight.weight)
    spec = spec_for(text_model, learner="deepspeed", max_grad_norm=1e9, **keys)
    with patch.object(deepspeed_engine, "adamw", lambda parameters: torch.optim.SGD(parameters, lr=0)):
        engine = deepspeed_engine.DeepSpeedEngine(weight, spec)
    for gradient in (1.0, 3.0):
        engine.backward(engine.engine(torch.full((1, 4), gradient)).sum() / ranks.size)
    engine.step(1.0)
    assert [whole.tolist() for whole in engine.weights([weight.weight])] == [[[-4.0] * 4]]


def resumes_exactly(batch, keys, loss=LOSS):
    first, second = (learner(text_model, learner="deepspeed", **keys) for _ in range(2))
    for _ in range(2):
        first.step(batch, loss, 1e-3)
    save_state(first, scratch)
    ranks.wait()
    load_state(second, scratch, updates=2)
    for one in (first, second):
        one.step(batch, loss, 1e-3)
    torch.testing.assert_close(dict(first.weights()), dict(second.weights()), atol=0, rtol=0)
    torch.testing.assert_close(states(first, "weight"), states(second, "weight"), atol=0, rtol=0)
    ranks.wait()


def weights_can_be_gathered_after_scoring(batch):
    plain = learner(text_model, Ranks())
    with patch.dict(THRESHOLDS, AS_AT_7B):
        zero = learner(text_model, learner="deepspeed", zero_stage=3)
    for _ in range(3):  # ZeRO-3 prefetches only once it has seen the order of the modules
        for one in (plain, zero):
            one.step(batch, LOSS, 1e-5)
            one.score(batch)
        torch.testing.assert_close(dict(zero.weights()), dict(plain.weights()), atol=1e-5, rtol=0)


def bfloat16_gradients_are_added_in_float32(zero_stage):
    weight = torch.nn.Linear(4, 1, bias=False)
    spec = spec_for(
        text_model, learner="deepspeed", max_grad_norm=1e9, dtype="bfloat16", zero_stage=zero_stage
    )
    engine = deepspeed_engine.DeepSpeedEngine(weight, spec)
    gradients = [256.0, 1.0][: ranks.size]  # bfloat16 has no 257
    inputs = torch.full((1, 4), gradients[ranks.rank], dtype=torch.bfloat16)
    engine.backward(engine.engine(inputs).sum())
    assert abs(engine.step(0.0) - 2 * sum(gradients)) < 1e-3


words, pictures = played(text_model, "frozenlake"), played(vision_model, "frozenlake_vlm")
blind = [trajectory(replies=[(17,) * n], advantages=np.ones(n, np.float32)) for n in (2, 200)]
blind = [replace(e, value_targets=e.advantages) for e in blind]
some_idle = [replace(e, advantages=e.advantages * (n % 3 > 0)) for n, e in enumerate(words)] + words[:2]
all_idle = [replace(e, advantages=e.advantages * 0) for e in words]
for keys in CONFIGS:
    gradients_match(text_model, words, keys)
    gradients_match(vision_model, pictures, keys)
    gradients_match(vision_model, [pictures[0], *blind], keys)  # only one of three has a picture
    gradients_match(text_model, words, keys, CRITIC_LOSS, backbone="ppo")
    gradients_match(text_model, all_idle, keys, clipped_ratio(0.2))
    with patch.object(head, "tokens_per_chunk", lambda *_: 7):  # chunks, of which ranks have unequally many
        gradients_match(text_model, [*some_idle, *blind], keys, clipped_ratio(0.2))
    clipping_matches(words, keys)
    loss_is_a_token_mean(keys)
    micro_batches_add_up(keys)
    resumes_exactly(words, keys | {"backbone": "ppo"}, CRITIC_LOSS)
    resumes_exactly(words, keys | {"dtype": "bfloat16"})
    sys.stdout.write(f"passed {keys}\n")
weights_can_be_gathered_after_scoring(words)
with patch.dict(THRESHOLDS, AS_AT_7B):  # which keeps the small parameters whole
    resumes_exactly(words, {"zero_stage": 3, "dtype": "bfloat16"})
for stage in (1, 2, 3):
    bfloat16_gradients_are_added_in_float32(stage)
groups = torch.distributed.distributed_c10d._world.pg_map
assert len(groups) > 2  # DeepSpeed has made its own
assert {group._get_backend(torch.device("cpu")).options._timeout for group in groups} == {TIMEOUT}
ranks.wait()
ranks.leave()
