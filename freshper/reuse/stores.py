"""What is kept, and what is drawn from it."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from freshper.config.spec import RunSpec
from freshper.replay import ReplayBuffer
from freshper.reuse.entries import Entry
from freshper.reuse.priorities import base_priority
from freshper.trajectory import Seen

Drawn = tuple[list[Entry], list[float] | None]
"""Entries, and their importance weights if they are to have any."""
State = tuple[list[Entry], dict[str, np.ndarray], dict[str, Any]]


class Store(Protocol):
    def __len__(self) -> int: ...

    def add(self, entries: Sequence[Entry], seen: Sequence[Seen]) -> None: ...

    def draw(self, now: int, beta: float, update: int) -> Drawn: ...

    def state(self) -> State: ...

    def restore(self, entries: list[Entry], arrays: Mapping[str, np.ndarray], meta: Any) -> None: ...

    def retune(self, now: int, tau: float | None, alpha: float) -> None:
        """Take this iteration's decay, if the store has any."""
        return

    def revise(self, entries: Sequence[Entry], seen: Sequence[Seen]) -> None:
        """Learn from what an update made of the entries."""
        return


class Prioritized(Store):
    """The newest `capacity` episodes, drawn by priority and freshness."""

    def __init__(self, spec: RunSpec, seed: int) -> None:
        self.spec = spec
        self.buffer: ReplayBuffer[Entry] = ReplayBuffer(
            spec.capacity, spec.alpha, spec.tau, spec.epsilon, seed
        )

    def __len__(self) -> int:
        return len(self.buffer)

    def add(self, entries: Sequence[Entry], seen: Sequence[Seen]) -> None:
        self.buffer.add(entries, self._priorities(entries, seen), step=entries[0].birth)

    def draw(self, now: int, beta: float, update: int) -> Drawn:
        draw = self.buffer.sample(self.spec.batch_size, now, beta)
        return draw.items, draw.weights.tolist() if self.spec.importance_weights else None

    def retune(self, now: int, tau: float | None, alpha: float) -> None:
        self.buffer.refresh(now, tau, alpha)  # in the background, beside the fresh update

    def revise(self, entries: Sequence[Entry], seen: Sequence[Seen]) -> None:
        if self.spec.priority == "td":  # the only kind that changes
            self.buffer.update([entry.id for entry in entries], self._priorities(entries, seen))

    def state(self) -> State:
        return self.buffer.state()

    def restore(self, entries: list[Entry], arrays: Mapping[str, np.ndarray], meta: Any) -> None:
        self.buffer.restore(entries, arrays, meta)

    def _priorities(self, entries: Sequence[Entry], seen: Sequence[Seen]) -> list[float]:
        return [
            base_priority(entry.episode, one, self.spec) for entry, one in zip(entries, seen, strict=True)
        ]


class Queue(Store):
    """The newest episodes and, in a share of the places, the newest successes before those.

    A draw is uniform and without replacement, or with no `draw_size` takes everything. It is oldest first.
    """

    def __init__(
        self, capacity: int, draw_size: int | None = None, positive_bias: float = 0.0, seed: int = 0
    ) -> None:
        reserved = min(round(positive_bias * capacity), capacity - 1)
        self.draw_size, self.seed = draw_size, seed
        self.newest: deque[Entry] = deque(maxlen=capacity - reserved)
        self.successes: deque[Entry] = deque(maxlen=reserved)

    def __len__(self) -> int:
        return len(self.successes) + len(self.newest)

    def add(self, entries: Sequence[Entry], seen: Sequence[Seen] = ()) -> None:
        for entry in entries:
            if len(self.newest) == self.newest.maxlen and self.newest[0].episode.success:
                self.successes.append(self.newest[0])
            self.newest.append(entry)

    def draw(self, now: int, beta: float, update: int) -> Drawn:
        size, old = min(self.draw_size or len(self), len(self)), len(self.successes)
        random = np.random.default_rng([self.seed, update])  # so that a checkpoint needs no generator
        places = sorted(random.choice(len(self), size, replace=False).tolist())
        return [self.successes[n] if n < old else self.newest[n - old] for n in places], None

    def state(self) -> State:
        return [*self.successes, *self.newest], {}, {}

    def restore(self, entries: list[Entry], arrays: Mapping[str, np.ndarray], meta: Any) -> None:
        self.add(entries)
