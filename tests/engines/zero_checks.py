"""Every ZeRO stage against the torch learner. `deepspeed_checks.py` runs this on each rank."""

from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from adapters import LORA, assert_trains_as_peft_does
from support import clipped_ratio, first_tasks, spec_for, trajectory

from freshper.engines.build import build_collector, build_learner
from freshper.learner import deepspeed_engine
from freshper.learner.learner import Objective
from freshper.learner.storage import load_state, save_state
from freshper.policy import head
from freshper.policy.source import ModelSource
from freshper.ranks import TIMEOUT, Ranks

PLAIN_LOSS = clipped_ratio(0.2)
LOSS = clipped_ratio(0.2, entropy_bonus=0.01)
CRITIC_LOSS = clipped_ratio(0.2, value_loss=0.5)
CONFIGS = [
    {"zero_stage": 1},
    {"zero_stage": 2},
    {"zero_stage": 3},
    {"zero_stage": 2, "cpu_offload": True},
    {"zero_stage": 3, "cpu_offload": True, "gradient_checkpointing": True},
]
# ZeRO-3 keeps small parameters whole, and all of a miniature model's are small.
RELEASE_EVERYTHING = {"stage3_param_persistence_threshold": 0, "stage3_max_reuse_distance": 0}
# DeepSpeed's defaults, shrunk as a miniature policy is from a 7B model.
AS_AT_7B = {"stage3_param_persistence_threshold": 100, "stage3_max_reuse_distance": 25_000}
AS_AT_7B |= {"stage3_max_live_parameters": 25_000, "stage3_prefetch_bucket_size": 1250}
real_config = deepspeed_engine._config


def with_thresholds(thresholds):
    def config(*arguments):
        whole = real_config(*arguments)
        whole["zero_optimization"] |= thresholds
        return whole

    return patch.object(deepspeed_engine, "_config", config)


def learner_on(ranks, source, **keys):
    defaults = {"micro_batch_tokens": 130, "max_grad_norm": 1e9, "learner": "deepspeed"}
    return build_learner(spec_for(source.folder, **defaults | keys), source, ranks)


def torch_learner(source, **keys):
    return learner_on(Ranks(), source, learner="torch", **keys)


def states(learner, part):
    named = learner.engine.policy.stored_parameters()
    wholes = {name: learner.engine.state(parameter) for name, parameter in named}
    assert all(bool(state) == learner.ranks.is_main_process for state in wholes.values())
    return learner.ranks.broadcast({name: state[part].clone() for name, state in wholes.items() if state})


def played(source, env):
    spec, rng = spec_for(source.folder, env=env), np.random.default_rng(0)
    episodes = build_collector(spec, source).play(first_tasks(spec))
    noise = [rng.normal(size=(2, len(e.logprobs))).astype(np.float32) for e in episodes]
    return [replace(e, advantages=a, value_targets=v) for e, (a, v) in zip(episodes, noise, strict=True)]


def take_steps(learner, steps):
    """Return each update, with Adam's first moment after it, which is an average of the gradients so far."""
    return [(learner.step(batch, loss, 0.0), states(learner, "exp_avg")) for batch, loss in steps]


def gradient_check(source, steps, **common):
    """Return a check of a ZeRO learner on these steps. Later ones show a gradient that was not cleared."""
    # One episode at a time and none skipped, so that nothing is shared.
    with patch.object(Objective, "has_zero_gradient", return_value=False):
        expected = take_steps(torch_learner(source, micro_batch_tokens=1, **common), steps)

    def check(ranks, keys):
        zero = learner_on(ranks, source, **keys | common)
        zero.score(steps[0][0])
        if keys["zero_stage"] == 3:
            assert not any(parameter.numel() for parameter in zero.engine.policy.network.parameters())
        for (ours, our_moments), (theirs, moments) in zip(take_steps(zero, steps), expected, strict=True):
            for one, other in zip(ours.outputs, theirs.outputs, strict=True):
                np.testing.assert_allclose(one.logprobs, other.logprobs, atol=1e-5, rtol=1e-6)
            np.testing.assert_allclose(
                [ours.loss, ours.grad_norm], [theirs.loss, theirs.grad_norm], rtol=1e-4
            )
            torch.testing.assert_close(our_moments, moments, atol=1e-6, rtol=0)

    return check


def clipping_matches(source, batch, ranks, keys):
    plain = torch_learner(source, max_grad_norm=0.01)
    zero = learner_on(ranks, source, max_grad_norm=0.01, **keys)
    assert min(one.step(batch, LOSS, 0.0).grad_norm for one in (plain, zero)) > 0.1
    torch.testing.assert_close(states(zero, "exp_avg"), states(plain, "exp_avg"), atol=1e-8, rtol=1e-4)

    # The loss is a mean over tokens, not over micro-batches or ranks.
    zero.micro_batch_tokens = 1
    batch = [trajectory(replies=[(7,) * n]).with_advantages(a) for n, a in [(1, 1), (3, -1)]]
    batch = [replace(one, logprobs=seen.logprobs) for one, seen in zip(batch, zero.score(batch), strict=True)]
    assert abs(zero.step(batch, PLAIN_LOSS, 0.0).loss - 0.5) < 1e-5


def micro_batches_add_up(source, ranks, keys):
    weight = torch.nn.Linear(4, 1, bias=False)
    torch.nn.init.zeros_(weight.weight)
    spec = spec_for(source.folder, learner="deepspeed", max_grad_norm=1e9, **keys)
    with patch.object(deepspeed_engine, "adamw", lambda parameters: torch.optim.SGD(parameters, lr=0)):
        engine = deepspeed_engine.DeepSpeedEngine(weight, spec)
    for gradient in (1.0, 3.0):
        engine.backward(engine.engine(torch.full((1, 4), gradient)).sum() / ranks.size)
    engine.step(1.0)
    assert [whole.tolist() for whole in engine.weights([weight.weight])] == [[[-4.0] * 4]]


def resumes_exactly(source, batch, scratch, ranks, keys, loss=LOSS):
    first, second = (learner_on(ranks, source, max_grad_norm=1.0, **keys) for _ in range(2))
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


def resets_towards_the_start(source, batch, ranks, keys):
    zero = learner_on(ranks, source, max_grad_norm=1.0, **keys)
    zero.keep_start_weights()
    zero.reset(0.5)  # before Adam has any state
    zero.step(batch, LOSS, 0.0)
    start = states(zero, "weight")
    zero.step(batch, LOSS, 1e-3)
    zero.score(batch)
    trained, moments = states(zero, "weight"), states(zero, "exp_avg")
    zero.reset(0.25)
    expected = {name: 0.75 * trained[name] + 0.25 * start[name] for name in start}
    torch.testing.assert_close(states(zero, "weight"), expected, atol=3e-7, rtol=0)
    torch.testing.assert_close(states(zero, "exp_avg"), moments, atol=0, rtol=0)
    for name, used in zero.weights():
        if name in expected:  # a tied weight is stored under one name
            torch.testing.assert_close(used, expected[name].to(used.dtype))
    zero.step(batch, LOSS, 1e-3)


def weights_can_be_gathered_after_scoring(source, batch, ranks):
    plain, zero = torch_learner(source), learner_on(ranks, source, zero_stage=3)
    for _ in range(3):  # ZeRO-3 prefetches only once it has seen the order of the modules
        for one in (plain, zero):
            one.step(batch, LOSS, 1e-5)
            one.score(batch)
        torch.testing.assert_close(dict(zero.weights()), dict(plain.weights()), atol=1e-5, rtol=0)


def bfloat16_gradients_are_added_in_float32(source, ranks, zero_stage):
    keys = {"learner": "deepspeed", "max_grad_norm": 1e9, "dtype": "bfloat16", "zero_stage": zero_stage}
    weight = torch.nn.Linear(4, 1, bias=False)
    engine = deepspeed_engine.DeepSpeedEngine(weight, spec_for(source.folder, **keys))
    gradients = [256.0, 1.0][: ranks.size]  # bfloat16 has no 257
    inputs = torch.full((1, 4), gradients[ranks.rank], dtype=torch.bfloat16)
    engine.backward(engine.engine(inputs).sum())
    assert abs(engine.step(0.0) - 2 * sum(gradients)) < 1e-3


def lora_matches_peft(source, batch, ranks, keys):
    torch.manual_seed(ranks.rank)  # which the adapter must not depend on
    assert_trains_as_peft_does(source, learner_on(ranks, source, max_grad_norm=0.1, **LORA | keys), batch)


@patch.object(deepspeed_engine, "BUCKET_SIZE", 50_000)
@patch.object(head, "tokens_per_chunk", lambda *_: 23)  # so that ranks have unequally many chunks
def check_zero_stages(text_model, vision_model, scratch, ranks):
    text, vision = ModelSource(text_model), ModelSource(vision_model)
    words, pictures = played(text, "frozenlake"), played(vision, "frozenlake_vlm")
    blind = [trajectory(replies=[(17,) * n]).with_advantages(1) for n in (2, 200)]
    some_zero = [replace(e, advantages=e.advantages * (n % 3 > 0)) for n, e in enumerate(words)]
    all_zero = [episode.with_advantages(0) for episode in words]
    text_steps = [(words, LOSS), (all_zero, PLAIN_LOSS), ([*some_zero, *words[:2], *blind], PLAIN_LOSS)]
    vision_steps = [(pictures, LOSS), ([pictures[0], *blind], LOSS)]  # then only one of three has a picture
    checks = [
        gradient_check(text, text_steps),
        gradient_check(vision, vision_steps),
        gradient_check(text, [(words, CRITIC_LOSS)] * 2, backbone="ppo"),
        partial(clipping_matches, text, words),
        partial(micro_batches_add_up, text),
    ]
    resumes = partial(resumes_exactly, text, words, scratch, ranks)
    with with_thresholds(RELEASE_EVERYTHING):
        for keys in CONFIGS:
            print(f"checking {keys}", flush=True)
            for check in checks:
                check(ranks, keys)
            resumes(keys | {"backbone": "ppo"}, CRITIC_LOSS)
            resumes(keys | {"dtype": "bfloat16"})
            resets_towards_the_start(text, words[:3], ranks, keys)
            resets_towards_the_start(text, words[:3], ranks, keys | {"dtype": "bfloat16"})
            lora_matches_peft(text, words[:3], ranks, keys)
        lora_matches_peft(vision, [pictures[0], *blind], ranks, CONFIGS[-1])
        for stage in (2, 3):
            resumes(LORA | {"zero_stage": stage, "dtype": "bfloat16", "backbone": "ppo"}, CRITIC_LOSS)
        for stage in (1, 2, 3):
            bfloat16_gradients_are_added_in_float32(text, ranks, stage)
    with with_thresholds(AS_AT_7B):  # which keep the small parameters whole
        weights_can_be_gathered_after_scoring(text, words, ranks)
        resumes({"zero_stage": 3, "dtype": "bfloat16"})
        resets_towards_the_start(text, words[:3], ranks, LORA | {"zero_stage": 3})
        lora_matches_peft(text, words[:3], ranks, {"zero_stage": 3})
    lora_matches_peft(text, words[:3], ranks, {"zero_stage": 3})  # which keeps the whole adapter gathered

    groups = torch.distributed.distributed_c10d._world.pg_map
    assert len(groups) > 2  # DeepSpeed has made its own
    assert {group._get_backend(torch.device("cpu")).options._timeout for group in groups} == {TIMEOUT}
