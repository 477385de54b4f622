"""The sampler's step from a CUDA graph, against the plain step and against transformers' own forward pass."""

import numpy as np
import oracle
import paced
import pytest
import torch
from architectures import ARCHITECTURES, random_model
from support import replies_to, spec_for

from freshper.engines.build import build_collector
from freshper.envs import env_factory
from freshper.policy.attention import PACKABLE
from freshper.policy.source import ModelSource
from freshper.rollout import decoding
from freshper.rollout.sampler import Request
from freshper.training.problems import evaluation_tasks

# Replies of all lengths up to 40, in episodes that outgrow the cache, with more of them than there are slots.
RAMBLING = {"reply_tokens": 40, "stop_strings": list("abcdefghij"), "parallel_episodes": 12}
TASKS = evaluation_tasks("train", 20, seed=0)


def collector_for(folder, env="frozenlake", **keys):
    return build_collector(spec_for(folder, env, **keys), ModelSource(folder))


def assert_scored_as_the_model_does(folder, episodes, tolerance):
    model = oracle.load(folder)
    gaps = [one.logprobs - oracle.logprobs(model, one, 0.99).detach().numpy() for one in episodes]
    assert np.abs(np.concatenate(gaps)).mean() < tolerance


@pytest.mark.parametrize("kind", sorted(PACKABLE & ARCHITECTURES.keys()))
def test_a_graph_plays_the_episodes_of_the_plain_step(device, text_model, tmp_path, kind):
    folder = random_model(kind, text_model, tmp_path)
    keys = RAMBLING | {"max_turns": 4 if kind == "qwen2" else 2}
    episodes = collector_for(folder, **keys).play(TASKS)
    lengths = np.concatenate([one.reply_lengths for one in episodes])
    assert len(set(lengths % decoding.GRAPH_STEPS)) > 4 and lengths.max() == 40
    assert_scored_as_the_model_does(folder, episodes, 1e-5)
    plain = collector_for(folder, **keys | {"fast_kernels": False, "parallel_episodes": 20}).play(TASKS)
    # Rounding may tip a draw.
    assert sum(np.array_equal(a.tokens, b.tokens) for a, b in zip(episodes, plain, strict=True)) >= 19


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-3), ("bfloat16", 0.05)])  # cuDNN has TF32
def test_a_graph_plays_several_turns_with_pictures(device, vision_model, dtype, tolerance):
    episodes = collector_for(vision_model, "frozenlake_vlm", cell_pixels=21, dtype=dtype).play(TASKS)
    assert max(len(one.images) for one in episodes) > 2
    assert_scored_as_the_model_does(vision_model, episodes, tolerance)


def test_delays_change_no_episode(device, text_model):
    paced.check_threads(collector_for(text_model))


def test_graphs_outlast_a_batch_and_sample_from_new_weights(device, text_model, tmp_path, monkeypatch):
    collector, recorded, record = collector_for(text_model), [], decoding.run_and_record
    collector.play(TASKS), collector.play(TASKS)  # the cache grows to its size, and then all are recorded
    monkeypatch.setattr(decoding, "run_and_record", lambda *given: recorded.append(1) or record(*given))
    collector.play(TASKS)
    assert not recorded
    changed = oracle.load(text_model)
    changed.get_decoder().norm.weight.data *= 0.7
    changed.save_pretrained(tmp_path)
    for sleeps in (False, True):
        if sleeps:
            collector.sampler.sleep()
        collector.sampler.load_weights(changed.state_dict().items())
        assert_scored_as_the_model_does(tmp_path, collector.play(TASKS), 1e-5)
    assert recorded


def test_it_leaves_once_all_replies_have_ended(device, text_model, monkeypatch):
    collector, steps, run_step = collector_for(text_model), [], decoding.BatchDecoder._run_step
    monkeypatch.setattr(decoding.BatchDecoder, "_run_step", lambda *given: steps.append(run_step(*given)))
    prompt = collector.chat.prompt(env_factory(collector.spec)().reset(0)).tokens
    replies = replies_to(collector.sampler, [Request(n, prompt, (), 1000, n) for n in range(5)])
    longest = max(len(reply.tokens) for reply in replies)
    assert longest - 1 <= len(steps) < longest - 1 + decoding.GRAPH_STEPS < 50


def test_an_evaluation_does_not_wait_for_the_slowest_episode_of_a_wave(device, text_model, monkeypatch):
    steps, run_step = [], decoding.BatchDecoder._run_step
    monkeypatch.setattr(decoding.BatchDecoder, "_run_step", lambda *given: steps.append(run_step(*given)))
    collector, counts = collector_for(text_model), []
    for environment in ("InLockStep", "Jittery"):
        steps.clear()
        paced.varied(collector, environment, parallel_episodes=4).play(evaluation_tasks("train", 32, seed=0))
        counts.append(len(steps))
    assert counts[1] < 0.9 * counts[0]


def test_a_greedy_batch_has_a_graph_of_its_own(device, text_model, tmp_path):
    folder = random_model("qwen2", text_model, tmp_path)
    sampler, prompt = collector_for(folder, stop_strings=[]).sampler, list(range(10, 30))
    replies_to(sampler, [Request(0, prompt, (), 12, 0)])
    [reply] = replies_to(sampler, [Request(1, prompt, (), 12, 0, temperature=0)])
    expected = oracle.load(folder).generate(torch.tensor([prompt]), max_new_tokens=12, do_sample=False)
    assert reply.tokens == expected[0, 20:].tolist()


@pytest.mark.slow
def test_compiled_layers_sample_alike_and_share_their_code(
    device, compiling, text_model, tmp_path, monkeypatch
):
    if device.type == "cpu":  # a tape cannot hold compiled code
        graph = type("Rerun", (), {"__init__": lambda self, step: setattr(self, "replay", step)})
        monkeypatch.setattr(decoding, "run_and_record", lambda step, _: step() or graph(step))
    folder = random_model("llama", text_model, tmp_path, num_hidden_layers=12)
    collector = collector_for(folder, dtype="bfloat16", **RAMBLING)
    at_the_start = compiling["stats"]["unique_graphs"]
    assert_scored_as_the_model_does(folder, collector.play(TASKS), 0.05)
    assert 0 < at_the_start == compiling["stats"]["unique_graphs"] < 12


@pytest.mark.parametrize("vocabulary", [3, 128, 1000])
def test_a_draw_is_the_inverse_of_the_running_sum_and_never_an_impossible_token(device, vocabulary):
    rng = np.random.default_rng(0)
    logits = np.where(rng.random((500, vocabulary)) < 0.5, -np.inf, 3 * rng.normal(size=(500, vocabulary)))
    logits[:, 1], logits[:, [0, -1]] = 0, -np.inf
    chances = np.append(rng.random(498), [0, np.nextafter(1, 0)])
    odds = torch.tensor(logits / 0.7).softmax(1).numpy()
    tokens, logprobs = decoding.draw(
        torch.tensor(logits, device=device),
        torch.tensor(chances, device=device),
        decoding.Temperature(0.7, False),
    )
    drawn = np.arange(500), tokens.cpu().numpy()
    ends = odds.cumsum(1)[drawn]
    assert (ends - odds[drawn] - 1e-6 < chances).all() and (chances < ends + 1e-6).all() and odds[drawn].all()
    np.testing.assert_allclose(logprobs.cpu(), np.log(odds[drawn]), atol=1e-5)
