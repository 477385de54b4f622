"""Batch t is played by the weights that iteration t − lag began with. Counts decide that, never the clock.

A batch follows from those weights and its number. So a checkpoint holds only the weights of the batches in
flight, and needs nothing from a sampler.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from freshper.async_rollout.pool import Order, SamplerPool
from freshper.config.spec import RunSpec
from freshper.io import Schedule
from freshper.rollout.collector import Task
from freshper.training.building import build_frozen_learner
from freshper.training.counts import Counts
from freshper.training.engines import Engines
from freshper.training.problems import ProblemStream
from freshper.training.snapshots import Snapshot
from freshper.training.tasks import training_tasks
from freshper.trajectory import PolicyOutput, Trajectory


@dataclass(frozen=True)
class PlayedAhead:
    """An iteration's batch, played before its method asked."""

    tasks: list[Task]
    episodes: list[Trajectory]
    version: int
    birth: int
    outputs: list[PolicyOutput]
    """The learner's, under the weights that played. Empty without lag, when they are the present ones."""


class Pipeline:
    """Every rank must make the same calls."""

    def __init__(
        self, spec: RunSpec, engines: Engines, stream: ProblemStream, samplers: SamplerPool | None
    ) -> None:
        self._spec, self._engines, self._stream, self._samplers = spec, engines, stream, samplers
        self._past = build_frozen_learner(engines.source, engines.learner) if spec.lag else None
        self._starts: dict[int, Snapshot] = {}  # by the iteration that began with them
        self._latest: Snapshot | None = None
        self._orders: dict[int, Order] = {}

    def next_batch(self, counts: Counts) -> PlayedAhead:
        """That of the iteration after `counts`. If it raises, the run can still be saved."""
        spec, iteration = self._spec, counts.iteration + 1
        self._starts[iteration] = self._present(counts)
        self._order(iteration)
        began = self._began(iteration)
        weights, tasks = self._starts[began], self._tasks(iteration)
        episodes, outputs = self._play(iteration, tasks, weights), []
        if self._past:
            with self._engines.learning("score"):
                outputs = self._past.score(episodes)
        self._starts.pop(iteration - spec.lag, None)
        birth = weights.version if spec.age_unit == "updates" else began
        return PlayedAhead(tasks, episodes, weights.version, birth, outputs)

    def player(self, counts: Counts) -> Callable[[Sequence[Task]], list[Trajectory]]:
        """What plays with the present weights, for an evaluation."""
        if not (samplers := self._samplers):
            self._engines.sync_weights()
            return self._engines.play

        def play(tasks: Sequence[Task]) -> list[Trajectory]:
            order = samplers.order(tasks, self._present(counts))
            with self._engines.meter("learner_idle"):  # the batches ahead of it are no cost of evaluating
                for earlier in self._orders.values():
                    samplers.wait(earlier)
            return samplers.episodes(order)

        return play

    def save(self, iteration: int, folder: Path, schedule: Schedule) -> list[tuple[int, int]]:
        """On the main process. Returns the version that each of the last iterations began with."""
        needed = {began: weights for began, weights in self._starts.items() if began <= iteration}
        for version, weights in {one.version: one for one in needed.values()}.items():
            schedule(_file(folder, version), weights.save)
        return [(began, weights.version) for began, weights in needed.items()]

    def load(self, versions: Sequence[tuple[int, int]], folder: Path) -> None:
        learner, distinct = self._engines.learner, {version for _, version in versions}
        loaded = {version: Snapshot.load(learner, version, _file(folder, version)) for version in distinct}
        self._starts = {began: loaded[version] for began, version in versions}

    def _began(self, batch: int) -> int:
        return max(1, batch - self._spec.lag)

    def _present(self, counts: Counts) -> Snapshot:
        if self._latest is None or self._latest.version != counts.updates:
            with self._engines.meter("sync"):
                self._latest = Snapshot.take(self._engines.learner, counts.updates)
        return self._latest

    def _tasks(self, batch: int) -> list[Task]:
        spec = self._spec
        count = spec.batch_size // spec.group_size
        problems = self._stream.take(count, batch, 0, (batch - 1) * count)
        return training_tasks(spec.seed, batch, problems, spec.group_size)

    def _order(self, iteration: int) -> None:
        last = max(iteration, min(iteration + self._spec.lag, self._spec.iterations))
        for batch in range(iteration, last + 1):
            if self._samplers and batch not in self._orders:
                weights = self._starts[self._began(batch)]
                self._orders[batch] = self._samplers.order(self._tasks(batch), weights, batch)

    def _play(self, batch: int, tasks: list[Task], weights: Snapshot) -> list[Trajectory]:
        engines = self._engines
        with engines.meter("sync"):
            self._recall(weights)
        if self._samplers:
            with engines.meter("learner_idle"):
                return self._samplers.episodes(self._orders.pop(batch))
        assert self._past is not None
        engines.sync_weights(self._past)
        with engines.meter("collect"):
            return engines.play(tasks)

    def _recall(self, weights: Snapshot) -> None:
        if not self._past:
            return
        network, ranks = self._past.engine.policy.network, self._engines.ranks
        held = dict(weights.weights()) if ranks.is_main_process else None
        for name, parameter in network.named_parameters():
            if held:
                parameter.copy_(held[name])
            ranks.overwrite(parameter)


def _file(folder: Path, version: int) -> Path:
    return folder / f"in-flight-{version}.safetensors"
