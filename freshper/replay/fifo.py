"""A store that draws uniformly."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from freshper.trajectory import Trajectory


class FifoBuffer:
    """The newest episodes and, in a share `positive_bias` of its places, the newest successes before them.

    >>> buffer = FifoBuffer(capacity=512)
    >>> buffer.add(fresh)
    >>> batch = buffer.sample(32, np.random.default_rng(0))
    """

    def __init__(self, capacity: int, positive_bias: float = 0.0) -> None:
        reserved = min(round(positive_bias * capacity), capacity - 1)
        self.newest: deque[Trajectory] = deque(maxlen=capacity - reserved)
        self.successes: deque[Trajectory] = deque(maxlen=reserved)

    def __len__(self) -> int:
        return len(self.successes) + len(self.newest)

    def __iter__(self) -> Iterator[Trajectory]:
        """Iterate over the episodes, oldest first."""
        return chain(self.successes, self.newest)

    def add(self, episodes: Iterable[Trajectory]) -> None:
        for episode in episodes:
            if len(self.newest) == self.newest.maxlen and self.newest[0].success:
                self.successes.append(self.newest[0])
            self.newest.append(episode)

    def sample(self, size: int, random: np.random.Generator) -> list[Trajectory]:
        """Draw `size` episodes without replacement, or all if there are fewer. They come oldest first."""
        places = random.choice(len(self), min(size, len(self)), replace=False)
        old = len(self.successes)
        return [self.successes[n] if n < old else self.newest[n - old] for n in sorted(places.tolist())]
