"""A method's parts, put together. One store, in the leader's memory, serves every rank."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

import numpy as np

from freshper.config.spec import RunSpec
from freshper.ranks import Ranks
from freshper.reuse.drift import Drift
from freshper.reuse.entries import Batch, Entry
from freshper.reuse.staleness import ByAge, Pool, observe
from freshper.reuse.stores import Prioritized, Queue, Store
from freshper.reuse.weights import Score, Weigh, as_drawn, by_power_mean
from freshper.runs.folder import Row
from freshper.training import schedule
from freshper.training.counts import Counts
from freshper.training.tasks import Stream, seeds
from freshper.trajectory import Seen, Trajectory


@dataclass(frozen=True)
class Parts:
    new_store: Callable[[], Store] | None
    weigh: Weigh
    updates: float  # in an iteration, on average


def parts_for(spec: RunSpec, score: Score) -> Parts:
    [seed] = seeds(Stream.REPLAY, spec.seed)
    match spec.scheme.reuse:
        case "none":
            return Parts(None, as_drawn(spec), updates=0)
        case "batch":
            return Parts(partial(Queue, spec.batch_size), as_drawn(spec), spec.replay_updates)
        case "buffer":
            return Parts(partial(Prioritized, spec, seed), as_drawn(spec), spec.replay_updates)
        case "queue":
            queue = partial(Queue, spec.capacity, spec.batch_size, spec.positive_bias, seed)
            return Parts(queue, as_drawn(spec), spec.replay_ratio)
        case "window":
            return Parts(partial(Queue, spec.window * spec.batch_size), by_power_mean(spec, score), updates=1)


@dataclass
class Round:
    """What one iteration's steps pass on to each other."""

    birth: int = 0
    earlier_updates: int = 0
    tau: float | None = None
    entry_bytes: float = 0.0
    last_draw: int = 0  # its time, which the update on it has since moved past
    checksum: int = 0
    pool: Pool = field(default_factory=Pool)


class Reuse:
    def __init__(self, spec: RunSpec, ranks: Ranks, score: Score) -> None:
        self.spec, self.ranks, self.parts = spec, ranks, parts_for(spec, score)
        new_store = self.parts.new_store
        self.store = new_store() if new_store and self.parts.updates and ranks.leads else None
        self.by_age, self.drift, self.round = ByAge(), Drift(), Round()

    def updates(self, iteration: int) -> int:
        # Rounded first, or 10 × 0.3 would count as more than 3.
        due, made = (math.ceil(round(n * self.parts.updates, 9)) for n in (iteration, iteration - 1))
        return due - made

    def begin(self, counts: Counts) -> None:
        """Before the iteration's first update."""
        tau = self.drift.tau if self.spec.scheme.measures_tau else self.spec.tau
        self.round = Round(counts.now(self.spec), counts.updates, tau)
        if self.store is not None:
            self.store.retune(self.round.birth, tau, schedule.alpha(self.spec, counts.iteration))

    def keep(self, fresh: Sequence[Trajectory], seen: Sequence[Seen], counts: Counts) -> None:
        """`seen` is from the weights that played the episodes."""
        if self.store is not None:
            numbered = enumerate(zip(fresh, seen, strict=True), start=counts.episodes - len(fresh))
            entries = [
                Entry(episode, one.logprobs.copy(), n, self.round.birth) for n, (episode, one) in numbered
            ]
            self.store.add(entries, seen)
            self.round.entry_bytes = fmean(entry.nbytes for entry in entries[::8])

    def draw(self, counts: Counts) -> Batch:
        self.round.last_draw = now = counts.now(self.spec)
        drawn = None
        if self.store is not None:
            drawn = self.store.draw(now, schedule.beta(self.spec, counts.iteration), counts.updates)
        return self.parts.weigh(self.ranks.broadcast(drawn))

    def review(self, batch: Batch, seen: Sequence[Seen], counts: Counts) -> None:
        """After the update on the last draw."""
        if self.store is None:
            return
        for entry in batch.entries:
            entry.uses += 1
        self.store.revise(batch.entries, seen)
        observed = observe(batch, seen, self.round.last_draw, self.spec.ratio_clip)
        self.round.pool.add(observed)
        self.by_age.add(observed, schedule.next_evaluation(self.spec, counts.iteration))
        if self.spec.scheme.measures_tau:
            self.drift.add(observed.ages + self._part_of_a_tick(counts), observed.kl)
        ids = np.array([entry.id for entry in batch.entries], np.int64)
        self.round.checksum = zlib.crc32(ids.tobytes(), self.round.checksum)

    def _part_of_a_tick(self, counts: Counts) -> float:
        """A clock of iterations stands still while their updates move the policy."""
        before_the_last = counts.updates - 1 - self.round.earlier_updates
        return before_the_last / (1 + self.parts.updates) if self.spec.age_unit == "iterations" else 0.0

    def metrics(self) -> Row:
        """Of this iteration."""
        if self.store is None or not self.round.pool.draws:
            return {}
        figures = self.round.pool.means() | {"checksum": self.round.checksum}
        if self.spec.scheme.measures_tau and self.round.tau is not None and math.isfinite(self.round.tau):
            figures["tau"] = self.round.tau
        memory = {"memory_buffer_gb": len(self.store) * self.round.entry_bytes / 1e9}
        return {f"replay_{name}": value for name, value in figures.items()} | memory
