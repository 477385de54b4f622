"""The update's fast kernels, against transformers' own forward pass in float32 on one episode at a time."""

import logging
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import oracle
import pytest
import torch
from adapters import LORA, logprobs, peft_model
from architectures import ARCHITECTURES, branching, random_model, with_noise
from support import (
    assert_same_run,
    first_tasks,
    metrics,
    noise_picture,
    spec_for,
    stop_during,
    train,
    trajectory,
)

from freshper.engines.build import build_engines, build_learner
from freshper.engines.distributed import Engines
from freshper.envs import Observation
from freshper.errors import UserError
from freshper.learner import engine as engine_module
from freshper.learner import learner as learner_module
from freshper.learner.learner import Objective
from freshper.objectives import Reinforce
from freshper.policy import attention, head
from freshper.policy.kernels import PLAIN, choose_kernels
from freshper.policy.source import ModelSource
from freshper.preflight.check_node import MAX_GRADIENT_ERROR, MAX_LOGPROB_ERROR
from freshper.preflight.node_trial import compare_updates
from freshper.ranks import Ranks
from freshper.rollout.chat import Chat

OBJECTIVE = Objective(Reinforce(), entropy_bonus=0.1)
PACKED = sorted(attention.PACKABLE & ARCHITECTURES.keys())


def learner_for(folder, **keys):
    return build_learner(spec_for(folder, max_grad_norm=1e9, **keys), ModelSource(folder), Ranks())


def with_pictures(folder, count=4):
    chat, sizes = Chat(ModelSource(folder)), [(56, 84), (112, 112), (28, 392)]
    prompts = [chat.prompt(Observation("go", (noise_picture(n, sizes[n % 3]),))) for n in range(count)]
    return with_noise([trajectory(one.tokens, [(17, 18, 19)], images=one.images) for one in prompts])


def assert_near_float32(folder, learner, batch, tolerance):
    """Log-probs on average, and the whole gradient relative to its length."""
    update, model, total, gaps = learner.step(batch, OBJECTIVE, 0.0), oracle.load(folder), 0, []
    for episode, seen in zip(batch, update.outputs, strict=True):
        everything = oracle.distributions(model, episode, 0.99)
        logprobs = everything[np.arange(len(everything)), episode.tokens[episode.is_action]]
        entropy = torch.distributions.Categorical(logits=everything).entropy()
        total -= (logprobs * torch.tensor(episode.advantages) + 0.1 * entropy).sum()
        gaps += np.abs(seen.logprobs - logprobs.detach().numpy()).tolist()
    (total / len(gaps)).backward()
    named = dict(learner.engine.policy.network.named_parameters())
    ours = torch.cat([learner.engine.state(one)["exp_avg"].cpu().flatten() / 0.1 for one in named.values()])
    theirs = torch.cat([model.get_parameter(name).grad.flatten() for name in named])
    assert np.mean(gaps) < tolerance and (ours - theirs).norm() < tolerance * theirs.norm()


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("seed", range(8))
def test_both_kernels_attend_as_a_loop_over_the_queries_does(device, seed, causal):
    rng, window = np.random.default_rng(seed), [None, 5][seed % 2] if causal else None
    key_counts = rng.integers(1, 150, 7)
    query_counts = rng.integers(1, key_counts + 1) if causal else key_counts
    layout = attention.AttentionLayout(
        query_counts, key_counts, rng.integers(200, size=key_counts.sum()), causal
    )
    torch.manual_seed(seed)
    query, (key, value) = torch.randn(query_counts.sum(), 4, 16), torch.randn(2, 200, 2, 16)
    expected, queries = [], iter(query)
    for index, count in zip(np.split(layout.key_index, key_counts.cumsum()[:-1]), query_counts, strict=True):
        for end in range(len(index) - count + 1, len(index) + 1):
            seen = index[max(0, end - (window or end)) : end] if causal else index
            k, v = key[seen].repeat_interleave(2, 1), value[seen].repeat_interleave(2, 1)
            expected.append((((k * next(queries)).sum(2, keepdim=True) * 0.2).softmax(0) * v).sum(0))
    for flash in {False, causal}:
        parts = (part.to(device, torch.bfloat16 if flash else torch.float32) for part in (query, key, value))
        output = attention.attention_for(layout, device, flash)(None, *parts, 0.2, window)
        torch.testing.assert_close(
            output.cpu().float(), torch.stack(expected), atol=0.03 if flash else 1e-5, rtol=0
        )


@pytest.mark.parametrize("kind", PACKED)
def test_flash_attention_trains_each_architecture_as_its_own_pass_does(device, text_model, tmp_path, kind):
    folder = random_model(kind, text_model, tmp_path)
    learner = learner_for(folder, dtype="bfloat16")
    assert learner.engine.policy.kernels.flash_attention
    assert_near_float32(folder, learner, branching(), tolerance=0.04)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-3), ("bfloat16", 0.08)])  # cuDNN has TF32
def test_pictures_train_as_in_the_models_own_pass(device, vision_model, dtype, tolerance):
    learner = learner_for(vision_model, dtype=dtype)
    assert_near_float32(vision_model, learner, with_pictures(vision_model), tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("checkpointing", [False, True])
def test_a_compiled_update_is_plain_and_compiles_only_at_the_start(
    device, compiling, text_model, tmp_path, monkeypatch, checkpointing
):
    monkeypatch.setattr(head, "tokens_per_chunk", lambda *_: 50)
    folder = random_model("llama", text_model, tmp_path, num_hidden_layers=3)
    learner = learner_for(folder, dtype="bfloat16", gradient_checkpointing=checkpointing)
    learner.take_idle_step()
    at_the_start = compiling["stats"]["unique_graphs"]
    assert_near_float32(folder, learner, branching(), tolerance=0.04)
    learner.score(branching()[:3])
    # A layer with and without gradients, and the head's two functions. Checkpointing marks the embeddings.
    assert (
        at_the_start == compiling["stats"]["unique_graphs"] == 4 + checkpointing
        and not compiling["graph_break"]
    )


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_adapter_trains_and_samples_on_the_fast_kernels(request, device, text_model, tmp_path, compiled):
    counters = request.getfixturevalue("compiling") if compiled else None
    folder = random_model("llama", text_model, tmp_path)
    spec = spec_for(folder, dtype="bfloat16", batch_size=4, max_turns=2, **LORA)
    collector, learner = build_engines(spec, ModelSource(folder), Ranks())
    learner.take_idle_step()
    start = collector.play(first_tasks(spec))  # this records the graphs, which must then see the update
    graphs = counters and counters["stats"]["unique_graphs"]
    learner.step(with_noise(start), OBJECTIVE, 2e-2)
    episodes = collector.play(first_tasks(spec))

    base = logprobs(oracle.load(folder), episodes).detach().numpy()
    adapted = logprobs(peft_model(folder, dict(learner.weights()))[0], episodes).detach().numpy()
    assert np.abs(adapted - base).mean() > 0.2
    for ours, expected in [
        ([one.logprobs for one in episodes], adapted),
        (learner.score_reference(episodes), base),
        ([one.logprobs for one in learner.score(episodes)], adapted),
    ]:
        assert np.abs(np.concatenate(ours) - expected).mean() < 0.04
    if compiled:
        assert 0 < graphs == counters["stats"]["unique_graphs"]


@pytest.mark.parametrize("model", ["text_model", "vision_model"])
def test_no_value_is_read_from_the_device_until_all_micro_batches_are_queued(request, monkeypatch, model):
    """A tensor on the meta device has no values, and does not mix with a CPU's."""
    folder = request.getfixturevalue(model)
    for module in (learner_module, engine_module):
        monkeypatch.setattr(module, "default_device", lambda: torch.device("meta"))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # neither knows that device
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    learner, passes = learner_for(folder, micro_batch_tokens=1, backbone="ppo"), []
    backward = learner.engine.backward
    learner.engine.backward = lambda loss: passes.append(backward(loss))
    batch = with_pictures(folder) if model == "vision_model" else branching()[:3]
    batch = [replace(one, value_targets=one.advantages, reference_logprobs=one.logprobs) for one in batch]
    with pytest.raises(NotImplementedError, match="meta tensor"):
        learner.step(batch, Objective(learner.spec.parts().loss, 0.1, 0.1, 0.5), 0.0)
    assert len(passes) == len(batch)


def test_the_vision_tower_attends_to_all_windows_of_a_size_at_once(vision_model):
    learner, calls = learner_for(vision_model), []
    learner.engine.policy.network.base_model.visual.fullatt_block_indexes = []
    for count in (3, 12):
        with torch.profiler.profile() as profile:
            learner.score(with_pictures(vision_model, count))
        calls.append(sum(event.name == "aten::scaled_dot_product_attention" for event in profile.events()))
    assert calls[0] == calls[1] > 0


def test_an_idle_step_changes_nothing(device, text_model):
    tried, fresh = learner_for(text_model), learner_for(text_model)
    tried.take_idle_step()
    for learner in (tried, fresh):
        learner.step(branching(), OBJECTIVE, 1e-3)
    torch.testing.assert_close(dict(tried.weights()), dict(fresh.weights()), atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_whole_run_samples_trains_and_resumes(device, text_model, tmp_path, caplog, dtype):
    caplog.set_level(logging.INFO)
    spec = spec_for(text_model, dtype=dtype, micro_batch_tokens="auto", kl_loss=0.05, lag=1)
    stop_during(2, tmp_path / "stopped", spec)
    rows = metrics(train(tmp_path / "stopped", spec))
    assert caplog.text.index("to resume from it") < caplog.text.index("Resuming after iteration 2")
    assert ("Flash attention is off" in caplog.text) == (dtype == "float32")
    assert len(rows) == 5 and all(row["grad_norm"] > 0 for row in rows[1:])
    assert max(row["logprob_gap"] for row in rows) < (1e-4 if dtype == "float32" else 0.05)
    if device.type == "cpu" and dtype == "float32":
        assert_same_run(tmp_path / "stopped", train(tmp_path / "whole", spec))


def test_the_node_check_tells_a_wrong_kernel_from_rounding(device, text_model, tmp_path, monkeypatch):
    folder, real = random_model("qwen2", text_model, tmp_path, initializer_range=0.2), attention.varlen_attn
    sound = compare_updates(learner_for(folder, dtype="bfloat16"), branching())
    monkeypatch.setattr(
        attention, "varlen_attn", lambda *parts, **keys: real(*parts, **keys | {"window_size": (-1, 0)})
    )
    wrong = compare_updates(learner_for(folder, dtype="bfloat16"), branching())
    assert 0 < sound["logprob_error"] < MAX_LOGPROB_ERROR < wrong["logprob_error"]
    assert 0 < sound["gradient_error"] < MAX_GRADIENT_ERROR < wrong["gradient_error"]


def test_a_kernel_that_fails_stops_the_run_at_its_start_and_one_key_cures_it(device, text_model, monkeypatch):
    def unsupported(*_, **__):
        raise RuntimeError("no kernel image is available")

    monkeypatch.setattr(attention, "varlen_attn", unsupported)
    spec, source = spec_for(text_model, dtype="bfloat16"), ModelSource(text_model)
    for plays, engine in ((True, "sampler"), (False, "learner")):
        with pytest.raises(UserError, match=f"{engine}'s.*no kernel image.*fast_kernels=false"):
            Engines(spec, source, Ranks(), plays)
    engines = Engines(spec_for(text_model, dtype="bfloat16", fast_kernels=False), source, Ranks())
    assert engines.learner.engine.policy.kernels == engines.collector.sampler.policy.kernels == PLAIN


@pytest.mark.parametrize(
    ("capability", "keys", "sizes", "expected", "note"),
    [
        ((9, 0), {}, {}, (True, True, True, True), ""),
        ((9, 0), {"learner": "deepspeed", "zero_stage": 3}, {}, (True, True, False, True), ""),
        ((7, 5), {}, {}, (False, False, False, False), "older than an A100"),
        ((8, 6), {"dtype": "float32"}, {}, (False, True, True, True), "has float32"),
        ((8, 0), {}, {"head_dim": 20}, (False, True, True, True), "bfloat16 and 20"),
        ((8, 0), {}, {"rope_parameters": {"rope_type": "dynamic"}}, (True, True, True, False), "rotary"),
    ],
)
def test_what_a_card_or_a_model_cannot_do_is_left_out_and_named(
    text_model, monkeypatch, capability, keys, sizes, expected, note
):
    monkeypatch.setattr("freshper.policy.kernels.gpu_capability", lambda: capability)
    config = ModelSource(text_model).config
    config.update({"hidden_size": 896, "head_dim": 64} | sizes)
    chosen = choose_kernels(spec_for(text_model, **{"dtype": "bfloat16"} | keys), config)
    assert (
        chosen.flash_attention,
        chosen.compiled_head,
        chosen.compiled_layers,
        chosen.cuda_graphs,
    ) == expected
    assert len(chosen.notes) == bool(note) and note in "".join(chosen.notes)
