"""The samplers and learners of all ranks, which the main process drives as one."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import torch

from freshper.config.spec import RunSpec
from freshper.engines.build import build_engines, build_learner
from freshper.engines.memory import plan_memory
from freshper.engines.meter import Meter
from freshper.learner.learner import Learner, Objective, Update
from freshper.policy.kernels import trying_kernels
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.retrieval.pooling import pooled_searches
from freshper.rollout.collector import Collector, Task
from freshper.trajectory import Floats, PolicyOutput, Trajectory

log = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")


def _on_every_rank(work: Callable[Concatenate["Engines", P], T]) -> Callable[Concatenate["Engines", P], T]:
    """Make a call on the main process run on the other ranks too, which wait for it in `serve`."""

    @wraps(work)
    def broadcast_and_run(self: "Engines", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        if self.ranks.is_main_process:
            self.ranks.broadcast((work.__name__, arguments, keywords))
        return work(self, *arguments, **keywords)

    return broadcast_and_run


class Engines:
    """This rank's learner and, if the rank `plays` episodes itself, its collector with the sampler."""

    def __init__(self, spec: RunSpec, source: ModelSource, ranks: Ranks, plays: bool = True) -> None:
        self.source = source
        self.ranks = ranks
        self.memory = plan_memory(spec, source, ranks)
        self.collector: Collector | None = None
        if plays:
            self.collector, self.learner = build_engines(spec, source, ranks, self.memory)
        else:
            self.learner = build_learner(spec, source, ranks, self.memory)
        self._sampler_needs_weights = False

        kernels = self.learner.engine.policy.kernels
        if ranks.is_main_process:
            for note in kernels.notes:
                log.info(note)
            if torch.cuda.is_available():
                state = "sleeps" if self.memory.sampler_sleeps else "stays awake"
                tokens = self.memory.micro_batch_tokens
                log.info("A micro-batch holds %d tokens. The sampler %s.", tokens, state)
        if not kernels.are_plain:
            self.make_room_for_the_learner()
            with trying_kernels("learner"):
                self.learner.take_idle_step()
        self.meter = Meter(ranks)

    # During a method's turn the main process calls these, and the other ranks `serve`.

    @_on_every_rank
    def collect(self, tasks: Sequence[Task]) -> list[Trajectory]:
        if self._sampler_needs_weights:
            self.sync_weights()
        with self.meter("collect"):
            return self.play(tasks)

    @_on_every_rank
    def score(self, episodes: Sequence[Trajectory]) -> list[PolicyOutput]:
        with self.learner_phase("score"):
            return self.learner.score(episodes)

    @_on_every_rank
    def score_reference(self, episodes: Sequence[Trajectory]) -> list[Floats]:
        with self.learner_phase("score"):
            return self.learner.score_reference(episodes)

    @_on_every_rank
    def keep_proximal(self) -> None:
        with self.learner_phase("score"):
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
        with self.learner_phase("update"):
            return self.learner.step(episodes, objective, learning_rate, weights, denominator)

    def serve(self) -> None:
        """Repeat each call that the main process makes, until it calls `release_ranks`."""
        while True:
            call: Any = self.ranks.broadcast(None)
            if call is None:
                return
            name, arguments, keywords = call
            getattr(self, name)(*arguments, **keywords)

    def release_ranks(self) -> None:
        """Let the other ranks return from `serve`."""
        self.ranks.broadcast(None)

    # Every rank must call these itself.

    def play(self, tasks: Sequence[Task]) -> list[Trajectory]:
        """Play this rank's share of the tasks, and return the episodes of all ranks."""
        assert self.collector is not None
        with pooled_searches(self.ranks.node):
            episodes = self.collector.play(self.ranks.share(tasks))
        return self.ranks.gather(episodes)

    def sync_weights(self, learner: Learner | None = None) -> None:
        """Copy the weights of `learner`, by default the run's own, to the sampler. That also wakes it."""
        if self.collector:
            with self.meter("sync"):
                self.collector.sampler.load_weights((learner or self.learner).weights())
            self._sampler_needs_weights = False

    def make_room_for_the_learner(self) -> None:
        """Put the sampler to sleep if the learner needs its memory, and mark its weights as out of date."""
        if self.collector:
            if self.memory.sampler_sleeps:
                self.collector.sampler.sleep()
            self._sampler_needs_weights = True

    @contextmanager
    def learner_phase(self, phase: str) -> Iterator[None]:
        """Make room for the learner, and time the block as `phase`."""
        if self.collector and not self._sampler_needs_weights:
            with self.meter("collect"):
                self.make_room_for_the_learner()
        with self.meter(phase):
            yield

    def close(self) -> None:
        if self.collector:
            self.collector.sampler.close()
        self.ranks.leave()
