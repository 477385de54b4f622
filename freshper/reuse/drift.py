"""τ from the measured drift."""

import math
from dataclasses import dataclass

from freshper.reuse.staleness import Observed

_MEMORY = 0.95


@dataclass
class Drift:
    age: float = 0.0
    spread: float = 0.0

    def add(self, observed: Observed) -> None:
        self.age = _MEMORY * self.age + float(observed.ages.sum())
        self.spread = _MEMORY * self.spread + float((observed.log_ratios**2).sum())

    @property
    def tau(self) -> float:
        return self.age / self.spread if self.age and self.spread else math.inf
