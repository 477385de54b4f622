"""The samplers and learners of all ranks, which the main process drives as one."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from freshper.config.spec import RunSpec
from freshper.engines.build import build_engines, build_learner
from freshper.engines.memory import plan_memory
from freshper.engines.meter import Meter
from freshper.learner.learner import Learner, Update
from freshper.policy.kernels import trying_kernels
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.retrieval.pooling import pooled_searches
from freshper.rollout.collector import Collector
from freshper.rollout.episode import Outcome, Task
from freshper.trajectory import Floats, PolicyOutput, Trajectory

log = logging.getLogger(__name__)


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

    def collect(self, tasks: Sequence[Task]) -> list[Outcome]:
        self._announce("collect", tasks)
        with self.meter("collect"):
            return self.play(tasks)

    def score(self, episodes: Sequence[Trajectory]) -> list[PolicyOutput]:
        self._announce("score", episodes)
        with self.learner_phase("score"):
            return self.learner.score(episodes)

    def score_reference(self, episodes: Sequence[Trajectory]) -> list[Floats]:
        self._announce("score_reference", episodes)
        with self.learner_phase("score"):
            return self.learner.score_reference(episodes)

    def update(self, *arguments: Any) -> Update:
        """Take a step, with the arguments of `Learner.step`."""
        self._announce("update", *arguments)
        with self.learner_phase("update"):
            return self.learner.step(*arguments)

    def keep_proximal(self) -> None:
        self._announce("keep_proximal")
        with self.learner_phase("score"):
            self.learner.keep_proximal(self.source)

    def reset(self, share: float) -> None:
        self._announce("reset", share)
        with self.learner_phase("update"):
            self.learner.reset(share)

    def _announce(self, *call: object) -> None:
        """Have the other ranks make this call too: a method's name, and its arguments."""
        if self.ranks.is_main_process:
            self.ranks.broadcast(call)

    def serve(self) -> None:
        """Repeat each call that the main process makes, until it calls `release_ranks`."""
        calls: Iterator[Any] = iter(lambda: self.ranks.broadcast(None), None)
        for name, *arguments in calls:
            getattr(self, name)(*arguments)

    def release_ranks(self) -> None:
        """Let the other ranks return from `serve`."""
        self.ranks.broadcast(None)

    # Every rank must call these itself.

    def play(self, tasks: Sequence[Task]) -> list[Outcome]:
        """Play this rank's share of the tasks, and return the outcomes of all ranks."""
        assert self.collector is not None
        if self._sampler_needs_weights:
            self.sync_weights()
        with pooled_searches(self.ranks.node):
            outcomes = self.collector.attempt(self.ranks.share(tasks))
        return self.ranks.gather(outcomes)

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
