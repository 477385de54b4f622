"""Plays many episodes side by side, one turn at a time."""

import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from freshper.config.spec import RunSpec
from freshper.envs import env_factory
from freshper.envs.base import Split
from freshper.errors import UserError
from freshper.rollout.chat import Chat
from freshper.rollout.episode import Episode
from freshper.rollout.sampler import Request, Sampler
from freshper.rollout.stopping import Stopping
from freshper.trajectory import Stop, Trajectory


@dataclass(frozen=True)
class Task:
    problem: int  # the environment's seed
    split: Split
    seed: int  # for sampling tokens
    group: int = 0
    test_set: str | None = None
    temperature: float | None = None
    """Instead of the run's; 0 is greedy. All tasks that are played together have the same."""


class EnvironmentCall(NamedTuple):
    name: str
    began: float


class Collector:
    def __init__(self, spec: RunSpec, chat: Chat, sampler: Sampler) -> None:
        self.spec, self.chat, self.sampler = spec, chat, sampler
        self._stopping = Stopping(chat, spec.stop_strings)
        self._new_env = {name: env_factory(spec, name) for name in (None, *spec.test_sets)}
        self.environment_call: EnvironmentCall | None = None
        """The one under way, for a thread that watches for hangs."""
        self._episode_ids = itertools.count()

    def play(self, tasks: Sequence[Task]) -> list[Trajectory]:
        size = self.spec.parallel_episodes
        waves = (tasks[start : start + size] for start in range(0, len(tasks), size))
        return [trajectory for wave in waves for trajectory in self._play_together(wave)]

    def _play_together(self, tasks: Sequence[Task]) -> list[Trajectory]:
        episodes = {next(self._episode_ids): self._open(task) for task in tasks}
        seeds = {
            number: np.random.default_rng(task.seed) for number, task in zip(episodes, tasks, strict=True)
        }
        while live := {number: episode for number, episode in episodes.items() if episode.stop is None}:
            completions = self.sampler.generate(
                [
                    Request(
                        number,
                        tuple(episode.tokens),
                        tuple(episode.images),
                        max_tokens=min(self.spec.reply_tokens, self.spec.context - len(episode.tokens)),
                        seed=int(seeds[number].integers(2**31)),
                        temperature=tasks[0].temperature,
                    )
                    for number, episode in live.items()
                ]
            )
            envs = [episode.env for episode in live.values()]
            replies, texts = zip(*map(self._stopping.cut, completions), strict=True)
            for env, reply in zip(envs, replies, strict=True):
                env.reply_ids = reply.tokens
            with self._calling(envs[0], "act"):
                steps = envs[0].step_all(envs, list(texts))
            for episode, reply, step in zip(live.values(), replies, steps, strict=True):
                episode.add_response(reply.tokens, reply.logprobs, step)
                episode.cut_replies += not self._stopping.ends(reply.tokens)
                if episode.stop is None and not self.chat.image_tokens.isdisjoint(reply.tokens):
                    episode.stop = Stop.IMAGE_TOKEN
                if episode.stop is None:
                    self._continue(episode)
        return [episode.trajectory() for episode in episodes.values()]

    def _open(self, task: Task) -> Episode:
        episode = Episode(self._new_env[task.test_set](), task.group, task.problem)
        with self._calling(episode.env, "start"):
            observation = episode.env.reset(task.problem, task.split)
        episode.add_observation(self.chat.prompt(observation))
        if len(episode.tokens) >= self.spec.context:
            raise UserError(
                f"context: a {task.split} prompt of {self.spec.env} has {len(episode.tokens)} tokens, and "
                f"the context holds {self.spec.context}. Raise context, or remove the problem that ends in "
                f"{observation.text[-80:]!r}."
            )
        return episode

    def _continue(self, episode: Episode) -> None:
        prompt = self.chat.prompt(episode.steps[-1].observation, episode.tokens[-1])
        if len(episode.tokens) + len(prompt.tokens) < self.spec.context:
            episode.add_observation(prompt)
        else:
            episode.stop = Stop.CONTEXT_FULL

    @contextmanager
    def _calling(self, env: object, method: str) -> Iterator[None]:
        self.environment_call = EnvironmentCall(f"{type(env).__name__}.{method}", time.monotonic())
        try:
            yield
        finally:
            self.environment_call = None
