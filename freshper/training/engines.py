"""The sampler and the learner of every rank, worked as one."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import torch

from freshper.config.spec import RunSpec
from freshper.learner.learner import Learner, Update
from freshper.learner.objective import Objective
from freshper.policy.kernels import trying_kernels
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.retrieval.pooling import pooled_searches
from freshper.rollout.collector import Task
from freshper.training.building import build_engines, build_learner
from freshper.training.memory import plan_memory
from freshper.training.meter import Meter
from freshper.trajectory import Floats, PolicyOutput, Trajectory

log = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")


def _on_every_rank(work: Callable[Concatenate["Engines", P], T]) -> Callable[Concatenate["Engines", P], T]:
    """A call on the main process makes the other ranks, which are waiting for one, do the same."""

    @wraps(work)
    def announced(self: "Engines", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        if self.ranks.is_main_process:
            self.ranks.broadcast((work.__name__, arguments, keywords))
        return work(self, *arguments, **keywords)

    return announced


class Engines:
    def __init__(self, spec: RunSpec, source: ModelSource, ranks: Ranks, plays: bool = True) -> None:
        """Unless it `plays`, other processes do, and it has no collector."""
        self.source, self.ranks, self._plays = source, ranks, plays
        self.memory = plan_memory(spec, source, ranks)
        if plays:
            self.collector, self.learner = build_engines(spec, source, ranks, self.memory)
        else:
            self.learner = build_learner(spec, source, ranks, self.memory)
        self._sampler_needs_weights = False
        if ranks.is_main_process:
            self._describe()
        if not self.learner.engine.policy.kernels.are_plain:
            self.make_room_for_the_learner()
            with trying_kernels("learner"):
                self.learner.take_idle_step()
        self.meter = Meter(ranks)

    def _describe(self) -> None:
        for note in self.learner.engine.policy.kernels.notes:
            log.info(note)
        if torch.cuda.is_available():
            tokens, sleeps = self.memory
            log.info(
                "A micro-batch holds %d tokens. The sampler %s.",
                tokens,
                "sleeps" if sleeps else "stays awake",
            )

    @contextmanager
    def led_by_the_main_process(self) -> Iterator[bool]:
        """Yields whether this rank leads. Any other has by then served the main process's whole block."""
        call: Any
        while not self.ranks.is_main_process and (call := self.ranks.broadcast(None)):
            name, arguments, keywords = call
            getattr(self, name)(*arguments, **keywords)
        yield self.ranks.is_main_process
        if self.ranks.is_main_process:
            self.ranks.broadcast(None)

    @_on_every_rank
    def collect(self, tasks: Sequence[Task]) -> list[Trajectory]:
        if self._sampler_needs_weights:
            self.sync_weights()
        with self.meter("collect"):
            return self.play(tasks)

    @_on_every_rank
    def score(self, episodes: Sequence[Trajectory]) -> list[PolicyOutput]:
        with self.learning("score"):
            return self.learner.score(episodes)

    @_on_every_rank
    def score_reference(self, episodes: Sequence[Trajectory]) -> list[Floats]:
        with self.learning("score"):
            return self.learner.score_reference(episodes)

    @_on_every_rank
    def keep_proximal(self) -> None:
        with self.learning("score"):
            self.learner.keep_proximal(self.source)

    @_on_every_rank
    def update(
        self,
        episodes: Sequence[Trajectory],
        objective: Objective,
        learning_rate: float,
        weights: np.ndarray | None,
        denominator: float | None,
    ) -> Update:
        with self.learning("update"):
            return self.learner.step(episodes, objective, learning_rate, weights, denominator)

    def play(self, tasks: Sequence[Task]) -> list[Trajectory]:
        """Every rank must call this, and `sync_weights` too."""
        with pooled_searches(self.ranks.node):
            mine = self.collector.play(self.ranks.share(tasks))
        return self.ranks.gather(mine)

    def sync_weights(self, learner: Learner | None = None) -> None:
        if self._plays:
            with self.meter("sync"):
                self.collector.sampler.load_weights((learner or self.learner).weights())
        self._sampler_needs_weights = False

    def close(self) -> None:
        if self._plays:
            self.collector.sampler.close()
        self.ranks.leave()

    def make_room_for_the_learner(self) -> None:
        if self._plays and self.memory.sampler_sleeps:
            self.collector.sampler.sleep()
        self._sampler_needs_weights = self._plays

    @contextmanager
    def learning(self, phase: str) -> Iterator[None]:
        if self._plays and not self._sampler_needs_weights:
            with self.meter("collect"):
                self.make_room_for_the_learner()
        with self.meter(phase):
            yield
