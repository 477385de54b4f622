import json
import shutil
from collections import Counter

import numpy as np
import oracle
import pytest
import torch
from support import replies_to, spec_for, trajectory

from freshper.engines.build import build_collector, build_learner
from freshper.learner.learner import IMITATION
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.rollout.sampler import Request
from freshper.training.problems import evaluation_tasks


def play(folder, episodes=12, **keys):
    collector = build_collector(spec_for(folder, **keys), ModelSource(folder))
    return collector.play(evaluation_tasks("train", episodes, seed=0))


def tokens(episodes):
    return [episode.tokens.tolist() for episode in episodes]


def add_to_logits(policy, bias):
    policy.head.bias = policy.network.get_output_embeddings().bias = torch.nn.Parameter(bias)


def fix_logits(policy, logits):
    """Whatever the input, the head gives these logits, and nothing else has a chance."""
    bias = torch.full((len(policy.head.weight.data.zero_()),), -1e4)
    bias[list(logits)] = torch.tensor(list(logits.values()))
    add_to_logits(policy, bias)


@pytest.mark.parametrize("kind", ["text", "vision"])
def test_cached_batched_turns_score_as_the_whole_history_does(request, kind):
    folder = request.getfixturevalue(f"{kind}_model")
    setting = {"env": "frozenlake_vlm", "cell_pixels": 21} if kind == "vision" else {}
    episodes, model = play(folder, temperature=1.3, **setting), oracle.load(folder)
    assert len({len(episode.rewards) for episode in episodes}) > 1  # so rows were dropped on the way
    assert len({length for episode in episodes for length in episode.reply_lengths}) > 1  # and replies too
    for episode in episodes:
        assert episode.logprobs == pytest.approx(
            oracle.logprobs(model, episode, 1.3).detach().numpy(), abs=1e-4
        )


def test_an_episode_does_not_depend_on_its_neighbours(text_model):
    assert tokens(play(text_model)) == tokens(play(text_model, parallel_episodes=5))


def test_temperature_is_applied_alike_by_sampler_and_trainer(text_model):
    spec, source = spec_for(text_model, temperature=0.5), ModelSource(text_model)
    sampler, learner = build_collector(spec, source).sampler, build_learner(spec, source, Ranks())
    for policy in (sampler.policy, learner.engine.policy):
        fix_logits(policy, {0: 2.0, 1: 0.0})
    replies = replies_to(sampler, [Request(seed, [5], (), 1, seed) for seed in range(3000)])
    counts = Counter(reply.tokens[0] for reply in replies)
    assert counts.keys() == {0, 1} and counts[1] == pytest.approx(3000 * 0.017986, abs=22)
    assert next(r.logprobs[0] for r in replies if r.tokens == [0]) == pytest.approx(-0.018150, abs=1e-6)
    seen = learner.step([trajectory(replies=[(0,)])], IMITATION, 0.0).outputs[0].logprobs
    assert seen == pytest.approx([-0.018150], abs=1e-6)


def test_the_models_own_generation_config_changes_nothing(text_model, tmp_path):
    opinionated = shutil.copytree(text_model, tmp_path / "model")
    settings = {"do_sample": True, "top_k": 1, "repetition_penalty": 9.0, "temperature": 0.1}
    (opinionated / "generation_config.json").write_text(json.dumps(settings))
    assert tokens(play(opinionated)) == tokens(play(text_model))


@pytest.mark.parametrize("odd", ["beyond the tokenizer", "image placeholder"])
def test_odd_sampled_ids_train_with_ratio_one(vision_model, tmp_path, odd):
    folder = shutil.copytree(vision_model, tmp_path / "model")
    model = oracle.load(folder)
    width = model.get_input_embeddings().num_embeddings
    model.resize_token_embeddings(width + 8, mean_resizing=False)
    model.save_pretrained(folder)
    token = width + 3 if odd == "beyond the tokenizer" else model.config.image_token_id

    spec, source = spec_for(folder, env="frozenlake_vlm"), ModelSource(folder)
    collector, learner = build_collector(spec, source), build_learner(spec, source, Ranks())
    boost = 9.0 * (torch.arange(width + 8) == token)
    for policy in (collector.sampler.policy, learner.engine.policy):
        add_to_logits(policy, boost)
    episodes = collector.play(evaluation_tasks("train", 16, seed=0))
    assert sum(token in episode.tokens[episode.is_action] for episode in episodes) >= 4
    seen = [one.logprobs for one in learner.step(episodes, IMITATION, 0.0).outputs]
    assert np.concatenate(seen) == pytest.approx(np.concatenate([e.logprobs for e in episodes]), abs=1e-4)


def test_new_weights_leave_nothing_in_the_cache(text_model):
    spec, source = spec_for(text_model), ModelSource(text_model)
    used, fresh = (build_collector(spec, source).sampler for _ in range(2))
    weights = [(name, weight * 0.5) for name, weight in build_learner(spec, source, Ranks()).weights()]
    prompt = list(range(10, 266))
    [before] = replies_to(used, [Request(0, prompt, (), 1, 0)])
    longer = [Request(0, [*prompt, *before.tokens, 20], (), 4, 0)]
    used.load_weights(weights), fresh.load_weights(weights)
    assert replies_to(used, longer) == replies_to(fresh, longer)
