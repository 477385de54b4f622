"""A kept episode, and a batch of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from freshper.trajectory import ARRAYS, Floats, Trajectory


@dataclass(eq=False)
class Entry:
    episode: Trajectory
    birth_logprobs: Floats
    """The learner's, under the weights that played it: the sampler's rounding would look like staleness."""
    id: int  # how many episodes the run had played before it
    birth: int  # in the run's `age_unit`
    uses: int = 0  # how often it has been drawn

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        held = {name: getattr(self.episode, name) for name in ARRAYS} | {
            "birth_logprobs": self.birth_logprobs
        }
        return {name: array for name, array in held.items() if array is not None}

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values()) + sum(map(len, self.episode.images))


@dataclass(frozen=True)
class Batch:
    episodes: Sequence[Trajectory]
    weights: Sequence[float] | None = None
    denominator: float | None = None
    """None stands for the number of sampled tokens."""
    entries: Sequence[Entry] = ()
