"""Plays many episodes side by side: in lock-step, or each at the pace of its own environment."""

import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from freshper.config.spec import RunSpec
from freshper.envs import Env, Observation, Step, env_factory
from freshper.envs.base import Split
from freshper.errors import UserError
from freshper.rollout.chat import Chat
from freshper.rollout.env_threads import EnvThreads
from freshper.rollout.episode import Episode
from freshper.rollout.sampler import Completion, Request, Sampler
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


@dataclass
class _Playing:
    number: int
    task: Task
    episode: Episode
    seeds: np.random.Generator  # its own, so that the order of the episodes never changes what is sampled
    reply: Completion | None = None  # the last


class Collector:
    def __init__(self, spec: RunSpec, chat: Chat, sampler: Sampler) -> None:
        self.spec, self.chat, self.sampler = spec, chat, sampler
        self._stopping = Stopping(chat, spec.stop_strings)
        self._new_env = {name: env_factory(spec, name) for name in (None, *spec.test_sets)}
        self._threaded = {
            name for name, new in self._new_env.items() if spec.env_threads > 1 and not new().needs_lock_step
        }
        self._calls: dict[int, EnvironmentCall] = {}  # by thread, the oldest first
        self._episode_ids = itertools.count()

    @property
    def environment_call(self) -> EnvironmentCall | None:
        """The oldest under way, for a thread that watches for hangs."""
        return next(iter(self._calls.copy().values()), None)

    def play(self, tasks: Sequence[Task]) -> list[Trajectory]:
        if tasks and all(task.test_set in self._threaded for task in tasks):
            return self._play_freely(tasks)
        size = self.spec.parallel_episodes
        waves = (tasks[start : start + size] for start in range(0, len(tasks), size))
        return [trajectory for wave in waves for trajectory in self._play_in_lock_step(wave)]

    def _play_in_lock_step(self, tasks: Sequence[Task]) -> list[Trajectory]:
        wave = [self._open(next(self._episode_ids), task, *self._reset(task)) for task in tasks]
        while live := [one for one in wave if one.episode.stop is None]:
            completions = self.sampler.generate([self._request(one) for one in live])
            texts = [self._hear(*pair) for pair in zip(live, completions, strict=True)]
            for one, step in zip(live, self._step([one.episode.env for one in live], texts), strict=True):
                self._record(one, step)
        return [one.episode.trajectory() for one in wave]

    def _play_freely(self, tasks: Sequence[Task]) -> list[Trajectory]:
        """Only environments work in the threads. When an episode ends, the next takes its place."""
        numbered = {next(self._episode_ids): task for task in tasks}
        unopened, size = iter(numbered), min(self.spec.parallel_episodes, len(tasks))
        live: dict[int, _Playing] = {}
        played: dict[int, Trajectory] = {}
        threads = EnvThreads[Any](min(self.spec.env_threads, size), self.spec.stop_patience)

        def open_more(count: int) -> None:
            for number in itertools.islice(unopened, count):
                threads.start(number, partial(self._reset, numbered[number]))

        with threads, self.sampler.running_batch(size) as batch:
            open_more(size)
            writing = 0
            while len(played) < len(tasks):
                for number, result in threads.returned(wait=not writing).items():
                    if number in live:
                        self._record(live[number], *result)
                    else:
                        live[number] = self._open(number, numbered[number], *result)
                    if live[number].episode.stop is None:
                        batch.add(self._request(live[number]))
                        writing += 1
                    else:
                        played[number] = live.pop(number).episode.trajectory()
                        batch.forget(number)
                        open_more(1)
                for number, completion in batch.advance().items() if writing else ():
                    writing -= 1
                    text = self._hear(live[number], completion)
                    threads.start(number, partial(self._step, [live[number].episode.env], [text]))
        return [played[number] for number in numbered]

    def _reset(self, task: Task) -> tuple[Env[Any], Observation]:
        env = self._new_env[task.test_set]()
        with self._calling(env, "start"):
            return env, env.reset(task.problem, task.split)

    def _step(self, envs: list[Env[Any]], texts: list[str]) -> list[Step]:
        with self._calling(envs[0], "act"):
            return envs[0].step_all(envs, texts)

    def _open(self, number: int, task: Task, env: Env[Any], observation: Observation) -> _Playing:
        episode = Episode(env, task.group, task.problem)
        episode.add_observation(self.chat.prompt(observation))
        if len(episode.tokens) >= self.spec.context:
            raise UserError(
                f"context: a {task.split} prompt of {self.spec.env} has {len(episode.tokens)} tokens, and "
                f"the context holds {self.spec.context}. Raise context, or remove the problem that ends in "
                f"{observation.text[-80:]!r}."
            )
        return _Playing(number, task, episode, np.random.default_rng(task.seed))

    def _request(self, one: _Playing) -> Request:
        return Request(
            one.number,
            tuple(one.episode.tokens),
            tuple(one.episode.images),
            max_tokens=min(self.spec.reply_tokens, self.spec.context - len(one.episode.tokens)),
            seed=int(one.seeds.integers(2**31)),
            temperature=one.task.temperature,
        )

    def _hear(self, one: _Playing, completion: Completion) -> str:
        """Note the reply, and return the text that the environment gets."""
        one.reply, text = self._stopping.cut(completion)
        one.episode.env.reply_ids = one.reply.tokens
        return text

    def _record(self, one: _Playing, step: Step) -> None:
        episode, reply = one.episode, one.reply
        assert reply is not None
        episode.add_response(reply.tokens, reply.logprobs, step)
        episode.cut_replies += not self._stopping.ends(reply.tokens)
        if episode.stop is None and not self.chat.image_tokens.isdisjoint(reply.tokens):
            episode.stop = Stop.IMAGE_TOKEN
        if episode.stop is None:
            self._continue(episode)

    def _continue(self, episode: Episode) -> None:
        prompt = self.chat.prompt(episode.steps[-1].observation, episode.tokens[-1])
        if len(episode.tokens) + len(prompt.tokens) < self.spec.context:
            episode.add_observation(prompt)
        else:
            episode.stop = Stop.CONTEXT_FULL

    @contextmanager
    def _calling(self, env: object, method: str) -> Iterator[None]:
        thread = threading.get_ident()
        self._calls[thread] = EnvironmentCall(f"{type(env).__name__}.{method}", time.monotonic())
        try:
            yield
        finally:
            del self._calls[thread]
