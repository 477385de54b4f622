"""Run as a process of its own: a vLLM engine against transformers, before and after new weights."""

import json
import shutil
import sys
from pathlib import Path
from unittest.mock import Mock, patch

import numpy as np
import oracle
import paced
import pytest
import torch
from adapters import LORA, peft_model
from support import noise_picture, replies_to, spec_for, trajectory

from freshper.engines.build import build_collector, build_learner, start_process
from freshper.envs import Observation, env_factory
from freshper.errors import UserError
from freshper.learner.learner import Objective
from freshper.objectives import Reinforce
from freshper.policy.source import ModelSource
from freshper.rollout.sampler import Request, Stopping
from freshper.rollout.vllm_sampler import cache_folder
from freshper.training.problems import evaluation_tasks
from freshper.trajectory import Stop

folder = shutil.copytree(sys.argv[1], Path(sys.argv[2]) / "model")
model = oracle.load(folder)
width = model.get_input_embeddings().num_embeddings
model.resize_token_embeddings(width + 8, mean_resizing=False)  # a head wider than its tokenizer
model.save_pretrained(folder)
(folder / "generation_config.json").write_text(
    json.dumps({"do_sample": True, "top_k": 1, "repetition_penalty": 9.0})
)

source = ModelSource(folder)
spec = spec_for(folder, "frozenlake_vlm" if source.vision else "frozenlake", sampler="vllm", temperature=0.7)
ranks = start_process(spec)
lora_spec = spec.model_copy(update=LORA)
collector = build_collector(lora_spec, source)
sampler = collector.sampler
# Longer than a cache block, and a picture that has to be resized.
prompts = [collector.chat.prompt(Observation("xyz " * 64))]
prompts += (
    [collector.chat.prompt(Observation("xyz " * 64, (noise_picture(0, (150, 97)),)))] if source.vision else []
)


def check_against(model, episodes):
    for episode in episodes:
        np.testing.assert_allclose(episode.logprobs, oracle.logprobs(model, episode, 0.7).detach(), atol=2e-4)


def sampled():
    replies = replies_to(
        sampler,
        [Request(seed, prompt.tokens, prompt.images, 1, seed) for seed, prompt in enumerate(prompts * 4)],
    )
    return [
        trajectory(prompt.tokens, [reply.tokens], images=prompt.images, logprobs=np.float32(reply.logprobs))
        for prompt, reply in zip(prompts * 4, replies, strict=True)
    ]


def load():
    sampler.load_weights(
        (name, weight.detach()) for name, weight in model.named_parameters(remove_duplicate=False)
    )


assert len(prompts[0].tokens) >= 256
check_against(model, sampled())
learner = build_learner(lora_spec, source, ranks)
for _ in range(2):
    stale = sampled()
    learner.step([one.with_advantages(-1) for one in stale], Objective(Reinforce()), 1e-1)
    sampler.sleep()
    sampler.load_weights(learner.weights())
    episodes = sampled()
    check_against(peft_model(folder, dict(learner.weights()))[0], episodes)
    for episode, output in zip(episodes, learner.score(episodes), strict=True):
        np.testing.assert_allclose(episode.logprobs, output.logprobs, atol=2e-4)
    assert max(abs(a.logprobs - b.logprobs) for a, b in zip(stale, learner.score(stale), strict=True)) > 0.01
sampler.lora = None  # the rest is about whole weights, and another engine would take long to start
load()
[greedy] = replies_to(sampler, [Request(0, prompts[0].tokens, (), 1, 0, temperature=0)])
assert greedy.tokens == [oracle.distributions(model, trajectory(prompts[0].tokens), 1).argmax().item()]
opening = collector.chat.prompt(env_factory(collector.spec)().reset(0))
replies = replies_to(sampler, [Request(seed, opening.tokens, opening.images, 6, seed) for seed in range(8)])
closed = [reply.tokens for reply in replies if "</answer>" in collector.chat.text(reply.tokens)]
assert closed and all(collector.chat.text(tokens[-1:]) == "</answer>" for tokens in closed)
inside = Stopping(collector.chat, ["t</ans"])  # it ends inside a token, and Up and Down do not end in t
with patch.object(sampler, "stopping", inside):
    stopped = replies_to(sampler, [Request(n, opening.tokens, opening.images, 6, n) for n in range(32)])
texts = [collector.chat.text(reply.tokens) for reply in stopped]
assert {len(reply.tokens) for reply, text in zip(stopped, texts, strict=True) if "t</answer>" in text} == {3}
assert any(
    len(reply.tokens) > 3 and "t</answer>" not in text for reply, text in zip(stopped, texts, strict=True)
)
paced.check_threads(collector)
with pytest.raises(ZeroDivisionError), sampler.running_batch(2) as batch:
    batch.add(Request(0, opening.tokens, opening.images, 6, 0))
    assert not batch.advance()
    batch.add(Request(1, opening.tokens, opening.images, 1, 1))
    first = next(ended for _ in range(2) if (ended := batch.advance()))  # while the other is being written
    assert first.keys() == {1} and first[1].tokens == replies[1].tokens[:1]
    batch.add(Request(2, opening.tokens, opening.images, 6, 2))
    raise ZeroDivisionError
assert not sampler.llm.llm_engine.has_unfinished_requests()
folders = set()
for capability, number in [((9, 0), 0), ((9, 0), 4), ((8, 0), 0)]:
    with patch.multiple(
        torch.cuda,
        get_device_capability=Mock(return_value=capability),
        current_device=Mock(return_value=number),
    ):
        folders.add(cache_folder(folder))
assert len(folders) == 3  # code that was compiled for one device is not loaded for another
torch.manual_seed(0)
for nap in (False, True):
    stale = sampled()
    for weight in model.parameters():
        weight.data += 0.15 * torch.randn_like(weight)
    assert np.mean([abs(e.logprobs[0] - oracle.logprobs(model, e, 0.7).item()) for e in stale]) > 0.1
    if nap:
        sampler.sleep()
    load()
    check_against(model, sampled())

with pytest.raises(UserError, match=r"did not take all.*norm\.weight"):
    sampler.load_weights((name, w.detach()) for name, w in model.named_parameters() if ".norm." not in name)

with sampler.running_batch(1) as batch, pytest.raises(UserError, match="could not empty its prefix cache"):
    batch.add(Request(0, opening.tokens, opening.images, 6, 0))
    batch.advance()
    load()

# With flat logits the policy writes every id, those beyond its tokenizer and the placeholders too.
model.get_output_embeddings().weight.data *= 0.1
load()
episodes = collector.play(evaluation_tasks("train", 64, seed=0))
assert any(episode.tokens.max() >= width for episode in episodes)
assert any(episode.stop == Stop.IMAGE_TOKEN for episode in episodes) == bool(source.vision)
check_against(model, episodes)
print("passed")
