"""Shared prefixes, merged and skipped episodes and chunked logits, against one plain episode at a time."""

import json
import shutil
from dataclasses import replace

import numpy as np
import oracle
import pytest
import torch
import transformers
from architectures import ARCHITECTURES, branching, random_model, with_noise
from hypothesis import given, settings
from hypothesis import strategies as st
from support import clipped_ratio, noise_picture, replies_to, spec_for, trajectory

from freshper.engines.build import build_engines
from freshper.envs import Observation
from freshper.errors import UserError
from freshper.learner.batching import plan
from freshper.learner.learner import Objective
from freshper.learner.storage import save_model
from freshper.objectives import Reinforce
from freshper.policy import head
from freshper.policy.attention import PACKABLE
from freshper.policy.source import ModelSource
from freshper.policy.tree import build_tree, make_row
from freshper.ranks import Ranks
from freshper.rollout.chat import Chat
from freshper.rollout.sampler import Request, generate


def engines(folder, **keys):
    return build_engines(spec_for(folder, max_grad_norm=1e9, **keys), ModelSource(folder), Ranks())


def assert_step_is_plain(folder, learner, batch, entropy_bonus=0.0):
    weights = np.random.default_rng(1).random(len(batch))
    update = learner.step(batch, Objective(Reinforce(), entropy_bonus=entropy_bonus), 0.0, weights)
    model, total = oracle.load(folder), 0
    for episode, weight, seen in zip(batch, weights, update.outputs, strict=True):
        everything = oracle.distributions(model, episode, 0.99)
        logprobs = everything[np.arange(len(everything)), episode.tokens[episode.is_action]]
        entropy = torch.distributions.Categorical(logits=everything).entropy()
        total -= weight * (logprobs * torch.tensor(episode.advantages) + entropy_bonus * entropy).sum()
        np.testing.assert_allclose(seen.logprobs, logprobs.detach(), atol=1e-5, rtol=1e-6)
        np.testing.assert_allclose(seen.entropy, entropy.detach(), atol=1e-5)
    loss = total / sum(len(episode.logprobs) for episode in batch)
    loss.backward()
    assert update.loss == pytest.approx(loss.item(), abs=1e-5)
    for name, parameter in learner.engine.policy.network.named_parameters():
        gradient = learner.engine.state(parameter)["exp_avg"] / 0.1  # Adam's first moment after one step
        torch.testing.assert_close(gradient, model.get_parameter(name).grad, atol=1e-5, rtol=0)


def assert_sampling_is_plain(folder, sampler, openings):
    """Three turns of unequal replies, to groups that share an opening. One episode leaves at each turn."""
    model = oracle.load(folder)
    live = {
        n: (list(tokens), [False] * len(tokens), [], images) for n, (tokens, images) in enumerate(openings)
    }
    with sampler.running_batch(len(live)) as batch:
        for turn in range(3):
            requests = [Request(n, tuple(e[0]), e[3], 1 + (n + turn) % 4, n // 2) for n, e in live.items()]
            for request, reply in zip(requests, generate(batch, requests), strict=True):
                tokens, is_action, logprobs, _ = live[request.episode]
                heard = list(range(20, 22 + 40 * (request.episode % 3)))
                tokens += reply.tokens + heard
                is_action += [True] * len(reply.tokens) + [False] * len(heard)
                logprobs += reply.logprobs
            tokens, is_action, logprobs, images = live.pop(next(iter(live)))
            fields = {"tokens": np.int32(tokens), "is_action": np.array(is_action), "images": images}
            episode = replace(
                trajectory(), **fields, logprobs=np.float32(logprobs), rewards=np.zeros(turn + 1)
            )
            np.testing.assert_allclose(logprobs, oracle.logprobs(model, episode, 0.99).detach(), atol=1e-5)


def calls(module):
    """A list that gains the number of tokens in each of the module's inputs."""
    sizes = []
    module.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].numel()))
    return sizes


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_each_architecture_samples_and_trains_as_its_own_forward_pass_does(text_model, tmp_path, kind):
    folder = random_model(kind, text_model, tmp_path)
    collector, learner = engines(folder)
    assert learner.engine.policy.is_packable == (kind not in ("gemma2", "lfm2", "phi"))
    assert_sampling_is_plain(folder, collector.sampler, [(range(10, 40 + n % 2), ()) for n in range(6)])
    assert_step_is_plain(folder, learner, branching())


@pytest.mark.parametrize(
    ("kind", "keys"),
    [("gemma2", {"final_logit_softcapping": 30.0}), ("granite", {"logits_scaling": 8.0}), ("cohere", {})],
)
def test_a_model_that_scales_or_caps_its_logits_is_refused(text_model, tmp_path, kind, keys):
    with pytest.raises(UserError, match="scales or caps its logits"):
        engines(random_model(kind, text_model, tmp_path, **keys))


def test_every_packable_architecture_is_tested():
    assert PACKABLE - ARCHITECTURES.keys() == {"qwen2_vl_text", "qwen2_5_vl_text"}  # with pictures, below


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("kind", ["qwen2_vl", "qwen2_5_vl"])
def test_equal_tokens_with_other_pictures_are_not_merged(vision_model, tmp_path, kind, checkpointing):
    folder = shutil.copytree(vision_model, tmp_path / "model")
    if kind == "qwen2_vl":
        known = json.loads((folder / "config.json").read_text())
        text = {key: value for key, value in known["text_config"].items() if key != "model_type"}
        vision = {"depth": 1, "embed_dim": 32, "hidden_size": text["hidden_size"], "num_heads": 2}
        tokens = {key: value for key, value in known.items() if key.endswith("token_id")}
        config = transformers.Qwen2VLConfig(text_config=text, vision_config=vision, **tokens)
        torch.manual_seed(0)
        transformers.Qwen2VLForConditionalGeneration(config).save_pretrained(folder)
    collector, learner = engines(folder, gradient_checkpointing=checkpointing)
    chat = Chat(ModelSource(folder))
    shown = [(0, 1), (0, 2), (0, 1), (1, 1), (2,), (0, 1)]
    prompts = [chat.prompt(Observation("go", tuple(map(noise_picture, seeds)))) for seeds in shown]
    assert learner.engine.policy.is_packable and prompts[0].tokens == prompts[1].tokens
    assert_sampling_is_plain(folder, collector.sampler, [(p.tokens, p.images) for p in prompts])
    batch = [trajectory(p.tokens, [(17, 18 + n)], images=p.images) for n, p in enumerate(prompts)]
    # Where the others have their second picture, this policy wrote a placeholder itself.
    placeholder, tokens = chat.vision.placeholder, prompts[0].tokens
    second = np.flatnonzero(np.array(tokens) == placeholder)[tokens.count(placeholder) // 2]
    batch.append(trajectory(tokens[:second], [(placeholder, 17)], images=prompts[0].images[:1]))
    assert_step_is_plain(folder, learner, with_noise(batch))


@pytest.mark.parametrize("entropy_bonus", [0, 0.1])
@pytest.mark.parametrize("budget", [1, 250, 4096])
def test_logits_are_made_a_few_at_a_time(text_model, monkeypatch, budget, entropy_bonus):
    _, learner = engines(text_model, micro_batch_tokens=budget)
    monkeypatch.setattr(head, "tokens_per_chunk", lambda *_: 7)
    assert_step_is_plain(text_model, learner, branching(), entropy_bonus)


def test_no_allocation_grows_with_tokens_times_vocabulary():
    scorer, hidden = head.LogprobHead(torch.nn.Linear(4, 10_000)), torch.randn(2000, 4, requires_grad=True)
    kept = []
    with (
        torch.profiler.profile(profile_memory=True) as profile,
        torch.autograd.graph.saved_tensors_hooks(
            lambda part: kept.append(part.nbytes) or part, lambda part: part
        ),
    ):
        sum(scorer(hidden, torch.arange(2000), 1.0)).sum().backward()
    all_logits = 2000 * 10_000 * 4
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < all_logits / 8
    assert 0 < sum(kept) < all_logits / 50


@pytest.mark.parametrize(
    "keys", [{"dtype": "bfloat16"}, {"dtype": "bfloat16", "gradient_checkpointing": True}]
)
def test_bfloat16_stays_close(text_model, keys):
    exact, rounded = (engines(text_model, **some)[1] for some in ({}, keys))
    for learner in (exact, rounded):
        learner.step(branching(), Objective(Reinforce(), entropy_bonus=0.1), 0.0)
    ours, theirs = (
        torch.cat([one.engine.state(part)["exp_avg"].flatten() for part in one.engine.policy.parameters()])
        for one in (exact, rounded)
    )
    assert 0 < (ours - theirs).norm() < 0.1 * ours.norm()


def test_a_groups_prompt_and_a_repeated_episode_are_computed_once(text_model):
    collector, learner = engines(text_model)
    assert collector.sampler.policy is learner.engine.policy
    sizes = calls(learner.engine.policy.network.get_input_embeddings())
    collector.sampler.stopping.ends = lambda _: False
    replies_to(collector.sampler, [Request(n, range(10, 110), (), 1 + n, n) for n in range(4)])
    assert sizes == [100, 3, 2, 1]
    group = with_noise([trajectory(range(10, 110), [(20 + n, 7, 8)]) for n in range(4)])
    learner.step(group * 2, clipped_ratio(0.2), 0.0)
    assert sizes[4:] == [100 + 4 * 2]


@pytest.mark.parametrize("moving", [0, 3])
def test_idle_episodes_are_seen_and_counted_without_a_gradient(text_model, moving):
    _, learner = engines(text_model)
    batch = [e if n < moving else replace(e, advantages=0 * e.advantages) for n, e in enumerate(branching())]
    trained = []
    learner.engine.policy.network.get_input_embeddings().register_forward_hook(
        lambda _module, _inputs, output: trained.append(output.shape[1] * output.requires_grad)
    )
    assert_step_is_plain(text_model, learner, batch)
    assert sum(trained) == (95 + 221 + 1 if moving else 1)


def test_a_saved_model_does_not_name_our_attention(text_model, tmp_path):
    save_model(engines(text_model)[1], text_model, tmp_path / "saved")
    assert "freshper" not in (tmp_path / "saved/config.json").read_text()
    assert oracle.load(tmp_path / "saved").config._attn_implementation == "sdpa"


texts = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=12), min_size=1, max_size=30)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(texts)
def test_a_tree_has_one_node_for_each_distinct_prefix(texts):
    tree = build_tree([make_row(np.array(text), True, (), None) for text in texts])
    nodes = {
        (tuple(text[: n + 1]), tree.paths[row, n]) for row, text in enumerate(texts) for n in range(len(text))
    }
    assert len(nodes) == len(dict(nodes)) == len(set(dict(nodes).values())) == len(tree.nodes.tokens)
    for prefix, node in nodes:
        assert (tree.nodes.tokens[node], tree.nodes.positions[0, node]) == (prefix[-1], len(prefix) - 1)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(texts, st.integers(0, 60), st.integers(1, 5))
def test_micro_batches_cover_each_row_once_within_the_budget(texts, budget, ranks):
    plans = plan([make_row(np.array(text), True, (), None) for text in texts], budget, ranks)
    batches = [rows for mine in plans for rows in mine]
    assert len({len(mine) for mine in plans}) == 1
    assert sorted(row for rows in batches for row in rows) == list(range(len(texts)))
    for rows in batches:
        prefixes = {tuple(texts[row][: n + 1]) for row in rows for n in range(len(texts[row]))}
        assert len(rows) < 2 or len(prefixes) <= budget


@pytest.mark.parametrize(("budget", "ranks"), [(110, 1), (1000, 4)])
def test_groups_stay_together(budget, ranks):
    rows = [make_row(np.array([n % 4] * 30 + [10 + n] * 10), True, (), None) for n in range(16)]
    groups = [{row % 4 for row in batch} for mine in plan(rows, budget, ranks) for batch in mine]
    assert groups == [{0}, {1}, {2}, {3}]
