"""Plays many episodes side by side: each at its own pace, or in lock-step if their turns are batched."""

import inspect
import itertools
import logging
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
from freshper.rollout.chat import Chat, Prompt
from freshper.rollout.env_threads import EnvThreads
from freshper.rollout.episode import Episode
from freshper.rollout.sampler import Completion, Request, Sampler, generate
from freshper.rollout.stopping import ReadReply, Stopping
from freshper.trajectory import Stop, Trajectory

log = logging.getLogger(__name__)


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
    prompt: Prompt  # the last
    reply: ReadReply | None = None  # to that prompt, so far


class Collector:
    def __init__(self, spec: RunSpec, chat: Chat, sampler: Sampler) -> None:
        self.spec, self.chat, self.sampler = spec, chat, sampler
        self._stopping = Stopping(chat, spec.stop_strings)
        self._new_env = {name: env_factory(spec, name) for name in (None, *spec.test_sets)}
        self._lock_step = {name for name, new in self._new_env.items() if _in_lock_step(new(), spec)}
        self._calls: dict[int, EnvironmentCall] = {}  # by thread, the oldest first
        self._episode_ids = itertools.count()

    @property
    def environment_call(self) -> EnvironmentCall | None:
        """The oldest under way, for a thread that watches for hangs."""
        return next(iter(self._calls.copy().values()), None)

    def play(self, tasks: Sequence[Task]) -> list[Trajectory]:
        if any(task.test_set in self._lock_step for task in tasks):
            size = self.spec.parallel_episodes
            waves = (tasks[start : start + size] for start in range(0, len(tasks), size))
            played = [trajectory for wave in waves for trajectory in self._play_in_lock_step(wave)]
        else:
            played = self._play_freely(tasks)
        # Only in tests of the policy: a warm start's checks begin with a model that cannot yet end a reply.
        cut = sum(one.measures["cut_replies"] for one in played)
        if cut > len(played) / 2 and tasks[0].split == "test":
            log.warning(
                "Warning: most replies of an evaluation ran out of tokens, at reply_tokens=%d and "
                "context=%d. Its score may measure these limits more than the model. Raise them.",
                *(self.spec.reply_tokens, self.spec.context),
            )
        return played

    def _play_in_lock_step(self, tasks: Sequence[Task]) -> list[Trajectory]:
        wave = [self._open(next(self._episode_ids), task, *self._reset(task)) for task in tasks]
        with self.sampler.running_batch(len(wave)) as batch:
            while live := [one for one in wave if one.episode.stop is None]:
                writing = live
                while writing:
                    pairs = zip(writing, generate(batch, list(map(self._request, writing))), strict=True)
                    writing = [one for one, completion in pairs if self._goes_on(one, completion)]
                for one, step in zip(live, self._step(live), strict=True):
                    self._record(one, step)
                    if one.episode.stop is not None:
                        batch.forget(one.number)
        return [one.episode.trajectory() for one in wave]

    def _play_freely(self, tasks: Sequence[Task]) -> list[Trajectory]:
        """When an episode ends, the next takes its place. Only environments work in the threads, if any."""
        numbered = {next(self._episode_ids): task for task in tasks}
        unopened, size = iter(numbered), min(self.spec.parallel_episodes, len(tasks))
        live: dict[int, _Playing] = {}
        played: dict[int, Trajectory] = {}
        count = min(self.spec.env_threads, size) if self.spec.env_threads > 1 else 0
        threads = EnvThreads[Any](count, self.spec.stop_patience)

        def open_more(count: int) -> None:
            for number in itertools.islice(unopened, count):
                threads.start(number, partial(self._reset, numbered[number]))

        with threads, self.sampler.running_batch(size) as batch:
            open_more(size)
            writing = 0
            while len(played) < len(tasks):
                for number, result in threads.returned(wait=not writing):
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
                    if self._goes_on(live[number], completion):
                        batch.add(self._request(live[number]))
                    else:
                        writing -= 1
                        threads.start(number, partial(self._step, [live[number]]))
        return [played[number] for number in numbered]

    def _reset(self, task: Task) -> tuple[Env[Any], Observation]:
        env = self._new_env[task.test_set]()
        with self._calling(env, "start"):
            return env, env.reset(task.problem, task.split)

    def _step(self, playing: list[_Playing]) -> list[Step]:
        envs, texts = [], []
        for one in playing:
            assert one.reply is not None
            one.episode.env.reply_ids = one.reply.completion.tokens
            envs.append(one.episode.env)
            texts.append(one.reply.text)
        with self._calling(envs[0], "act"):
            return envs[0].step_all(envs, texts)

    def _open(self, number: int, task: Task, env: Env[Any], observation: Observation) -> _Playing:
        episode, prompt = Episode(env, task.group, task.problem), self.chat.prompt(observation)
        episode.add_observation(prompt)
        if len(episode.tokens) >= self.spec.context:
            raise UserError(
                f"context: a {task.split} prompt of {self.spec.env} has {len(episode.tokens)} tokens, and "
                f"the context holds {self.spec.context}. Raise context, or remove the problem that ends in "
                f"{observation.text[-80:]!r}."
            )
        return _Playing(number, task, episode, np.random.default_rng(task.seed), prompt)

    def _request(self, one: _Playing) -> Request:
        written = one.reply.completion.tokens if one.reply else []
        return Request(
            one.number,
            (*one.episode.tokens, *written),
            tuple(one.episode.images),
            max_tokens=self._room(one.episode) - len(written),
            seed=int(one.seeds.integers(2**31)),
            temperature=one.task.temperature,
        )

    def _room(self, episode: Episode) -> int:
        return min(self.spec.reply_tokens, self.spec.context - len(episode.tokens))

    def _goes_on(self, one: _Playing, more: Completion) -> bool:
        """Add to the reply. It goes on if the sampler paused at a stop string that stands inside a draft."""
        before = one.reply.completion if one.reply else Completion([], [])
        whole = Completion(before.tokens + more.tokens, before.logprobs + more.logprobs)
        one.reply = self._stopping.cut(one.prompt, whole)
        return (
            not one.reply.has_ended
            and len(whole.tokens) < self._room(one.episode)
            and self._stopping.ends(more.tokens)
            and self.chat.image_tokens.isdisjoint(more.tokens)
        )

    def _record(self, one: _Playing, step: Step) -> None:
        episode, reply, one.reply = one.episode, one.reply, None
        assert reply is not None
        tokens = reply.completion.tokens
        episode.add_response(tokens, reply.completion.logprobs, step, is_cut=not reply.has_ended)
        if episode.stop is None and not self.chat.image_tokens.isdisjoint(tokens):
            episode.stop = Stop.IMAGE_TOKEN
        if episode.stop is not None:
            return
        one.prompt = self.chat.next_prompt(one.prompt, tokens, step.observation)
        if len(episode.tokens) + len(one.prompt.tokens) < self.spec.context:
            episode.add_observation(one.prompt)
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


def _in_lock_step(env: Env[Any], spec: RunSpec) -> bool:
    """An environment with a `step_all` of its own batches a slow tool, unless threads overlap its calls."""
    has_own_step_all = inspect.getattr_static(env, "step_all") is not vars(Env)["step_all"]
    return env.needs_lock_step or (has_own_step_all and spec.env_threads == 1)
