"""A method's parts, put together. One store, in the leader's memory, serves every rank."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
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
    store: Store
    weigh: Weigh
    updates: float  # in an iteration, on average


def parts_for(spec: RunSpec, score: Score) -> Parts:
    [seed] = seeds(Stream.REPLAY, spec.seed)
    match spec.scheme.reuse:
        case "none":
            return Parts(Queue(spec.batch_size), as_drawn(spec), updates=0)
        case "batch":
            return Parts(Queue(spec.batch_size), as_drawn(spec), spec.replay_updates)
        case "buffer":
            return Parts(Prioritized(spec, seed), as_drawn(spec), spec.replay_updates)
        case "queue":
            return Parts(
                Queue(spec.capacity, spec.batch_size, spec.positive_bias, seed),
                as_drawn(spec),
                spec.replay_ratio,
            )
        case "window":
            return Parts(Queue(spec.window * spec.batch_size), by_power_mean(spec, score), updates=1)


class Reuse:
    def __init__(self, spec: RunSpec, ranks: Ranks, score: Score) -> None:
        self.spec, self.ranks, self.parts = spec, ranks, parts_for(spec, score)
        self.store = self.parts.store if ranks.leads and self.parts.updates else None
        self.by_age, self.drift = ByAge(), Drift()

    def updates(self, iteration: int) -> int:
        # Rounded first, or 10 × 0.3 would count as more than 3.
        due, made = (math.ceil(round(n * self.parts.updates, 9)) for n in (iteration, iteration - 1))
        return due - made

    def begin(self, counts: Counts) -> None:
        """Before the iteration's first update."""
        self._birth, self._pool, self._checksum = counts.now(self.spec), Pool(), 0
        self._earlier_updates = counts.updates
        self._tau = self.drift.tau if self.spec.scheme.measures_tau else self.spec.tau
        if self.store is not None:
            self.store.retune(self._birth, self._tau, schedule.alpha(self.spec, counts.iteration))

    def keep(self, fresh: Sequence[Trajectory], seen: Sequence[Seen], counts: Counts) -> None:
        """`seen` is from the weights that played the episodes."""
        if self.store is not None:
            numbered = enumerate(zip(fresh, seen, strict=True), start=counts.episodes - len(fresh))
            entries = [Entry(episode, one.logprobs.copy(), n, self._birth) for n, (episode, one) in numbered]
            self.store.add(entries, seen)
            self._entry_bytes = fmean(entry.nbytes for entry in entries[::8])

    def draw(self, counts: Counts) -> Batch:
        self._now, drawn = counts.now(self.spec), None
        if self.store is not None:
            drawn = self.store.draw(self._now, schedule.beta(self.spec, counts.iteration), counts.updates)
        return self.parts.weigh(self.ranks.broadcast(drawn))

    def review(self, batch: Batch, seen: Sequence[Seen], counts: Counts) -> None:
        """After the update on the last draw."""
        if self.store is None:
            return
        for entry in batch.entries:
            entry.uses += 1
        self.store.revise(batch.entries, seen)
        observed = observe(batch, seen, self._now, self.spec.ratio_clip)
        self._pool.add(observed)
        self.by_age.add(observed, schedule.next_evaluation(self.spec, counts.iteration))
        if self.spec.scheme.measures_tau:
            self.drift.add(observed.ages + self._part_of_a_tick(counts), observed.kl)
        self._checksum = zlib.crc32(
            np.array([e.id for e in batch.entries], np.int64).tobytes(), self._checksum
        )

    def _part_of_a_tick(self, counts: Counts) -> float:
        """A clock of iterations stands still while their updates move the policy."""
        before_the_last = counts.updates - 1 - self._earlier_updates
        return before_the_last / (1 + self.parts.updates) if self.spec.age_unit == "iterations" else 0.0

    def metrics(self) -> Row:
        """Of this iteration."""
        if self.store is None or not self._pool.draws:
            return {}
        figures = self._pool.means() | {"checksum": self._checksum}
        if self.spec.scheme.measures_tau and self._tau is not None and math.isfinite(self._tau):
            figures["tau"] = self._tau
        memory = {"memory_buffer_gb": len(self.store) * self._entry_bytes / 1e9}
        return {f"replay_{name}": value for name, value in figures.items()} | memory
