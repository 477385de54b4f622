"""Playing many episodes side by side: each at its own pace, or in lock-step if their turns are batched."""

import inspect
import itertools
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from freshper.config.spec import RunSpec
from freshper.envs import Env, Observation, Step, env_factory
from freshper.envs.base import Split
from freshper.errors import UserError
from freshper.rollout.chat import Chat, Prompt
from freshper.rollout.env_threads import EnvThreads
from freshper.rollout.sampler import Completion, Reply, Request, Sampler, Stopping, generate
from freshper.trajectory import Stop, Trajectory, Transcript

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    """An episode that is yet to be played."""

    problem: int  # the environment's seed
    split: Split
    seed: int  # for sampling tokens
    group: int = 0
    test_set: str | None = None
    temperature: float | None = None
    """This replaces the run's own, and 0 is greedy. All tasks that are played together have the same."""


@dataclass
class Episode:
    """An episode's tokens and steps so far, which become a trajectory once it has stopped."""

    env: Env[Any]
    group: int = 0
    problem: int | None = None
    tokens: list[int] = field(default_factory=list)
    is_action: list[bool] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    images: list[bytes] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    stop: Stop | None = None
    cut_replies: int = 0  # those that ran out of tokens
    transcript: Transcript | None = None

    def add_observation(self, prompt: Prompt) -> None:
        self.tokens += prompt.tokens
        self.is_action += [False] * len(prompt.tokens)
        self.images += prompt.images

    def add_response(
        self, tokens: Sequence[int], logprobs: Sequence[float], step: Step, is_cut: bool = False
    ) -> None:
        self.tokens += tokens
        self.is_action += [True] * len(tokens)
        self.logprobs += logprobs
        self.steps.append(step)
        if is_cut:
            self.cut_replies += 1
        if not (step.terminated or step.truncated):
            return
        if self.cut_replies:
            self.stop = Stop.REPLY_CUT
        else:
            self.stop = Stop.FINISHED if step.terminated else Stop.TURN_LIMIT

    def trajectory(self) -> Trajectory:
        assert self.stop is not None
        rewards = np.array([step.reward for step in self.steps], np.float64)
        # An episode cut short pays for its unused turns, so that long replies gain nothing.
        rewards[-1] -= self.env.turn_cost * self.env.turns_left
        is_valid = np.array([step.valid for step in self.steps])
        penalties = np.where(is_valid, 0.0, self.env.rules.format_penalty)
        measures = {
            "valid": float(is_valid.mean()),
            "cut_replies": self.cut_replies / len(self.steps),
            "cut_episodes": float(self.stop == Stop.CONTEXT_FULL),
        }
        measures |= {name: float(value) for name, value in self.steps[-1].measures.items()}
        return Trajectory(
            tokens=np.array(self.tokens, np.int32),
            is_action=np.array(self.is_action),
            logprobs=np.array(self.logprobs, np.float32),
            rewards=(rewards - penalties).astype(np.float32),
            score=float(rewards.sum()),
            success=bool(self.steps[-1].success),
            stop=self.stop,
            images=tuple(self.images),
            measures=measures,
            group=self.group,
            problem=self.problem,
            transcript=self.transcript,
        )


@dataclass
class _Live:
    """An episode that is being played, and the state of its present turn."""

    id: int
    task: Task
    episode: Episode
    rng: np.random.Generator  # its own, so that the order of the episodes never changes what is sampled
    prompt: Prompt
    shown: str  # the prompt's text, without the chat template
    reply: Reply | None = None  # so far


class EnvironmentCall(NamedTuple):
    name: str
    began: float


class Collector:
    def __init__(self, spec: RunSpec, chat: Chat, sampler: Sampler) -> None:
        self.spec = spec
        self.chat = chat
        self.sampler = sampler
        self._stopping = Stopping(chat, spec.stop_strings)
        self._env_factories = {name: env_factory(spec, name) for name in (None, *spec.test_sets)}
        self._lock_step = {name: _needs_lock_step(new(), spec) for name, new in self._env_factories.items()}
        self._calls: dict[int, EnvironmentCall] = {}  # by thread, the oldest first
        self._episode_ids = itertools.count()

    @property
    def environment_call(self) -> EnvironmentCall | None:
        """The oldest call to an environment that has not returned, for a thread that watches for hangs."""
        return next(iter(self._calls.copy().values()), None)

    def play(self, tasks: Sequence[Task]) -> list[Trajectory]:
        """Play each task to its end, and return the trajectories in the order of the tasks."""
        if any(self._lock_step[task.test_set] for task in tasks):
            played = []
            for start in range(0, len(tasks), self.spec.parallel_episodes):
                played += self._play_in_lock_step(tasks[start : start + self.spec.parallel_episodes])
        else:
            played = self._play_freely(tasks)

        # Only tests warn, since a warm start's checks begin with a model that cannot yet end a reply.
        cut = sum(trajectory.measures["cut_replies"] for trajectory in played)
        if cut > len(played) / 2 and tasks[0].split == "test":
            log.warning(
                "Warning: most replies of an evaluation ran out of tokens, at reply_tokens=%d and "
                "context=%d. Its score may measure these limits more than the model. Raise them.",
                self.spec.reply_tokens,
                self.spec.context,
            )
        return played

    def _play_in_lock_step(self, tasks: Sequence[Task]) -> list[Trajectory]:
        """At each turn, sample the replies of all episodes, and then step all environments in one call."""
        wave = [self._start(next(self._episode_ids), task, *self._reset_env(task)) for task in tasks]
        with self.sampler.running_batch(len(wave)) as batch:
            live = wave
            while live:
                replying = live
                while replying:
                    completions = generate(batch, [self._request(one) for one in replying])
                    for one, completion in zip(replying, completions, strict=True):
                        self._extend_reply(one, completion)
                    pairs = zip(replying, completions, strict=True)
                    replying = [one for one, completion in pairs if self._is_paused(one, completion)]
                for one, step in zip(live, self._step_envs(live), strict=True):
                    self._end_turn(one, step)
                    if one.episode.stop is not None:
                        batch.forget(one.id)
                live = [one for one in live if one.episode.stop is None]
        return [one.episode.trajectory() for one in wave]

    def _play_freely(self, tasks: Sequence[Task]) -> list[Trajectory]:
        """Let each episode alternate between its environment and the sampler, and the next take its place.

        Only environments work in the threads, if there are any.
        """
        task_of = {next(self._episode_ids): task for task in tasks}
        unstarted = iter(task_of)
        live: dict[int, _Live] = {}
        played: dict[int, Trajectory] = {}
        replying = 0  # the episodes that the sampler has
        size = min(self.spec.parallel_episodes, len(tasks))
        thread_count = min(self.spec.env_threads, size) if self.spec.env_threads > 1 else 0
        threads = EnvThreads[Any](thread_count, self.spec.stop_patience)

        def reset_more(count: int) -> None:
            for episode_id in itertools.islice(unstarted, count):
                threads.submit(episode_id, partial(self._reset_env, task_of[episode_id]))

        with threads, self.sampler.running_batch(size) as batch:
            reset_more(size)
            while len(played) < len(tasks):
                # From the environments to the sampler.
                for episode_id, result in threads.results(wait=replying == 0):
                    if episode_id in live:
                        self._end_turn(live[episode_id], *result)
                    else:
                        live[episode_id] = self._start(episode_id, task_of[episode_id], *result)
                    if live[episode_id].episode.stop is None:
                        batch.add(self._request(live[episode_id]))
                        replying += 1
                    else:
                        played[episode_id] = live.pop(episode_id).episode.trajectory()
                        batch.forget(episode_id)
                        reset_more(1)
                if replying == 0:
                    continue
                # From the sampler to the environments.
                for episode_id, completion in batch.advance().items():
                    one = live[episode_id]
                    self._extend_reply(one, completion)
                    if self._is_paused(one, completion):
                        batch.add(self._request(one))
                    else:
                        replying -= 1
                        threads.submit(episode_id, partial(self._step_envs, [one]))
        return [played[episode_id] for episode_id in task_of]

    def _start(self, episode_id: int, task: Task, env: Env[Any], observation: Observation) -> _Live:
        prompt = self.chat.prompt(observation)
        if len(prompt.tokens) >= self.spec.context:
            raise UserError(
                f"context: a {task.split} prompt of {self.spec.env} has {len(prompt.tokens)} tokens, and "
                f"the context holds {self.spec.context}. Raise context, or remove the problem that ends in "
                f"{observation.text[-80:]!r}."
            )
        episode = Episode(env, task.group, task.problem, transcript=Transcript([], observation.reference))
        episode.add_observation(prompt)
        texts = (observation.system, *itertools.chain(*observation.history), observation.text)
        shown = "\n\n".join(filter(None, texts))
        return _Live(episode_id, task, episode, np.random.default_rng(task.seed), prompt, shown)

    def _request(self, one: _Live) -> Request:
        sampled = one.reply.completion.tokens if one.reply else []
        return Request(
            episode=one.id,
            tokens=(*one.episode.tokens, *sampled),
            images=tuple(one.episode.images),
            max_tokens=self._reply_limit(one) - len(sampled),
            seed=int(one.rng.integers(2**31)),
            temperature=one.task.temperature,
        )

    def _reply_limit(self, one: _Live) -> int:
        return min(self.spec.reply_tokens, self.spec.context - len(one.episode.tokens))

    def _extend_reply(self, one: _Live, completion: Completion) -> None:
        if one.reply:
            earlier = one.reply.completion
            completion = Completion(
                earlier.tokens + completion.tokens, earlier.logprobs + completion.logprobs
            )
        one.reply = self._stopping.cut(one.prompt, completion)

    def _is_paused(self, one: _Live, latest: Completion) -> bool:
        """Return whether the sampler stopped at a stop string inside a draft, and the reply can go on."""
        assert one.reply is not None
        return (
            not one.reply.has_ended
            and len(one.reply.completion.tokens) < self._reply_limit(one)
            and self._stopping.ends(latest.tokens)
            and self.chat.image_tokens.isdisjoint(latest.tokens)
        )

    def _end_turn(self, one: _Live, step: Step) -> None:
        """Record the reply and its step. Then add the next prompt, or stop the episode."""
        episode, reply = one.episode, one.reply
        assert reply is not None and episode.transcript is not None
        one.reply = None
        tokens = reply.completion.tokens
        episode.transcript.turns.append((one.shown, tokens, step.note))
        episode.add_response(tokens, reply.completion.logprobs, step, is_cut=not reply.has_ended)
        if episode.stop is None and not self.chat.image_tokens.isdisjoint(tokens):
            episode.stop = Stop.IMAGE_TOKEN
        if episode.stop is not None:
            return
        one.prompt = self.chat.next_prompt(one.prompt, tokens, step.observation)
        one.shown = step.observation.text
        if len(episode.tokens) + len(one.prompt.tokens) < self.spec.context:
            episode.add_observation(one.prompt)
        else:
            episode.stop = Stop.CONTEXT_FULL

    def _reset_env(self, task: Task) -> tuple[Env[Any], Observation]:
        env = self._env_factories[task.test_set]()
        with self._tracking_call(env, "start"):
            return env, env.reset(task.problem, task.split)

    def _step_envs(self, live: list[_Live]) -> list[Step]:
        envs, texts = [], []
        for one in live:
            assert one.reply is not None
            one.episode.env.reply_ids = one.reply.completion.tokens
            envs.append(one.episode.env)
            texts.append(one.reply.text)
        with self._tracking_call(envs[0], "act"):
            return envs[0].step_all(envs, texts)

    @contextmanager
    def _tracking_call(self, env: Env[Any], method: str) -> Iterator[None]:
        thread = threading.get_ident()
        self._calls[thread] = EnvironmentCall(f"{type(env).__name__}.{method}", time.monotonic())
        try:
            yield
        finally:
            del self._calls[thread]


def _needs_lock_step(env: Env[Any], spec: RunSpec) -> bool:
    # An environment with a `step_all` of its own batches a slow tool, unless threads overlap its calls.
    has_own_step_all = inspect.getattr_static(env, "step_all") is not vars(Env)["step_all"]
    return env.needs_lock_step or (has_own_step_all and spec.env_threads == 1)
