"""A kept episode, and a batch of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from freshper.trajectory import Seen, Trajectory


@dataclass(eq=False)
class Entry:
    episode: Trajectory
    id: int  # how many episodes the run had played before it
    birth: int  # in the run's `age_unit`
    uses: int = 0  # how often it has been drawn

    def log_ratios(self, seen: Seen) -> np.ndarray:
        """Per token, against the learner at birth: the sampler's rounding would look like staleness."""
        assert self.episode.birth_logprobs is not None
        return np.subtract(seen.logprobs, self.episode.birth_logprobs, dtype=np.float64)


@dataclass(frozen=True)
class Batch:
    episodes: Sequence[Trajectory]
    weights: Sequence[float] | None = None
    denominator: float | None = None
    """None stands for the number of sampled tokens."""
    entries: Sequence[Entry] = ()
