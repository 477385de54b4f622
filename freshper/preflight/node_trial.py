"""What the ranks of the node check run: an environment that needs no data, a method that strains the engines,
and a program that times both samplers and compares the fast update with the plain one.
"""

import json
import os
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from string import ascii_lowercase
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from freshper.config.spec import RunSpec
from freshper.engines.build import build_collector, build_learner, start_process
from freshper.envs import Env, Observation, Rules, Step
from freshper.envs.base import Split
from freshper.learner.learner import Learner, Objective
from freshper.methods import FreshPER, Trainer, Trajectory
from freshper.objectives import Reinforce
from freshper.policy.kernels import PLAIN
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.rollout.sampler import Request, Sampler, generate
from freshper.runs.folder import RunFolder
from freshper.runs.migrations import read_spec
from freshper.training.problems import training_tasks

COMPARISONS = "comparisons.json"
_PROMPT_LETTERS = 64
_PIXELS_PER_TOKEN = 28 * 28
_TEMPLATE_TOKENS = 8  # the most that the chat template adds to a turn
_TIMED_PROMPT_TOKENS = 128
_COMPARED_PER_PARAMETER = 65_536  # numbers of a gradient, since a second whole one would not fit in memory


def _letters(rng: np.random.Generator, count: int) -> str:
    return "".join(rng.choice(list(ascii_lowercase), count))


class WorkloadRules(Rules):
    long_letters: PositiveInt
    """How many letters the long episode's second observation has."""
    picture_side: NonNegativeInt
    """The side of each observation's picture, in pixels, or 0 for none."""

    @classmethod
    def filling(cls, context: int, reply_tokens: int, picture_side: int) -> Self:
        """Return the rules for two turns, whose long episode nearly fills the context."""
        turn_tokens = picture_side**2 // _PIXELS_PER_TOKEN + reply_tokens + _TEMPLATE_TOKENS
        taken = len(Workload.instructions) + _PROMPT_LETTERS + 2 * turn_tokens  # a letter is one token
        return cls(max_turns=2, long_letters=max(1, context - taken), picture_side=picture_side)


class Workload(Env[WorkloadRules]):
    """Shows noise. Of the episodes that a rank plays together, the first is long and every second is paid."""

    rules_type = WorkloadRules
    # Longer than a block of vLLM's prefix cache, so that a cache that outlives its weights is read.
    instructions = _letters(np.random.default_rng(0), 160)
    index = 0

    @property
    def shows_images(self) -> bool:
        return self.rules.picture_side > 0

    def start(self, seed: int, split: Split) -> Observation:
        self.rng = np.random.default_rng(seed)
        return self._noise(_PROMPT_LETTERS)

    @classmethod
    def step_all(cls, envs: Sequence[Self], replies: Sequence[str]) -> list[Step]:
        for index, env in enumerate(envs):
            env.index = index
        return super().step_all(envs, replies)

    def act(self, reply: str) -> Step:
        letters = self.rules.long_letters if self.index == 0 else _PROMPT_LETTERS
        return Step(self._noise(letters), reward=self.index % 2)

    def _noise(self, letters: int) -> Observation:
        side = self.rules.picture_side
        pixels = self.rng.integers(256, size=(side, side, 3), dtype=np.uint8)
        images = (Image.fromarray(pixels),) if side else ()
        return Observation(_letters(self.rng, letters), images)


class ScoresLast(FreshPER):
    """Ends each iteration with a pass without gradients, after which ZeRO-3 must still give its weights.

    The next iteration scores the same episodes again, which shows whether a resumed run has the same weights.
    """

    class Keys(FreshPER.Keys):
        stop_after: PositiveInt | None = None
        """The iteration in which the method sends the run SIGTERM, as SLURM would."""

    keys: Keys

    def setup(self) -> None:
        super().setup()
        self.scored: list[Trajectory] = []
        self.logprobs = np.zeros(0, np.float32)
        self.drift = 0.0

    def iterate(self, trainer: Trainer) -> None:
        if self.scored:
            self.drift = float(np.abs(self._score(trainer) - self.logprobs).mean())
        super().iterate(trainer)
        self.scored = list(self.buffer.sample(self.run.batch_size, trainer.step).items)
        self.logprobs = self._score(trainer)
        if trainer.iteration == self.keys.stop_after:
            os.kill(os.getpid(), signal.SIGTERM)

    def metrics(self) -> dict[str, float]:
        return {**super().metrics(), "drift": self.drift}

    def _score(self, trainer: Trainer) -> np.ndarray:
        return np.concatenate([output.logprobs for output in trainer.score(self.scored)])


def compare(spec: RunSpec, ranks: Ranks) -> dict[str, Any]:
    """Time both samplers and compare both updates. Only the main process's figures are whole."""
    source = ModelSource(spec.model)
    collector = build_collector(spec.model_copy(update={"sampler": "transformers"}), source)
    speeds = {"transformers": _tokens_per_second(collector.sampler, spec, ranks)}
    del collector  # to make room for vLLM
    torch.cuda.empty_cache()
    collector = build_collector(spec, source)
    speeds["vllm"] = _tokens_per_second(collector.sampler, spec, ranks)

    episodes = ranks.gather(collector.play(training_tasks(ranks.rank, 1, [0, 1], spec.group_size)))
    collector.sampler.sleep()
    batch = [episode.with_advantages(number % 3 - 0.5) for number, episode in enumerate(episodes)]
    errors = compare_updates(build_learner(spec, source, ranks), batch)
    ranks.wait()
    collector.sampler.close()
    return {"speeds": speeds, **errors}


def _tokens_per_second(sampler: Sampler, spec: RunSpec, ranks: Ranks) -> float:
    """Time each rank's share of a batch, with replies four times as long as the trial's."""
    rng = np.random.default_rng(0)
    episodes = min(spec.batch_size // ranks.size, spec.parallel_episodes)
    for _ in range(2):  # the first round only warms up
        prompts = rng.integers(10, 200, (episodes, _TIMED_PROMPT_TOKENS)).tolist()
        requests = [
            Request(n, prompts[n // spec.group_size], (), 4 * spec.reply_tokens, n) for n in range(episodes)
        ]
        start = time.perf_counter()
        with sampler.running_batch(episodes) as batch:
            tokens = sum(len(reply.tokens) for reply in generate(batch, requests))
    return sum(ranks.gather([tokens / (time.perf_counter() - start)]))


def compare_updates(learner: Learner, batch: Sequence[Trajectory]) -> dict[str, float]:
    """Return how far the fast update is from one in plain torch that takes one episode at a time."""
    logprobs, gradient = _logprobs_and_gradient(learner, batch)
    learner.engine.policy.kernels = PLAIN
    learner.micro_batch_tokens = 1
    with torch.compiler.set_stance("force_eager"):
        plain_logprobs, plain_gradient = _logprobs_and_gradient(learner, batch)
    return {
        "logprob_error": float(np.abs(logprobs - plain_logprobs).mean()),
        "gradient_error": float((gradient - plain_gradient).norm() / plain_gradient.norm()),
    }


def _logprobs_and_gradient(learner: Learner, batch: Sequence[Trajectory]) -> tuple[np.ndarray, Tensor]:
    """Return the log-probs and, on the main process, evenly spaced numbers of each parameter's gradient."""
    learner.take_idle_step()  # empties Adam's moments, so that the first then holds a tenth of the gradient
    update = learner.step(batch, Objective(Reinforce()), learning_rate=0.0)
    parts = [torch.zeros(0)]
    for _, parameter in learner.engine.policy.stored_parameters():
        state = learner.engine.state(parameter)
        if state:
            moment = state["exp_avg"].flatten()
            stride = 1 + len(moment) // _COMPARED_PER_PARAMETER
            parts.append(moment[::stride].to("cpu", copy=True))
    return np.concatenate([output.logprobs for output in update.outputs]), torch.cat(parts)


def main(spec_file: Path) -> None:
    spec, folder = read_spec(spec_file), RunFolder(spec_file.parent)
    ranks = start_process(spec)
    with folder.noting_errors(ranks.is_main_process):
        unclipped = spec.model_copy(update={"max_grad_norm": 1e9})  # clipping would hide a wrong length
        figures = compare(unclipped, ranks)
    if ranks.is_main_process:
        (folder.path / COMPARISONS).write_text(json.dumps(figures))
    ranks.leave()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
