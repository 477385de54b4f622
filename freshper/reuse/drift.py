"""τ from the measured drift."""

import math
from dataclasses import dataclass

import numpy as np

_MEMORY = 0.95  # of the sums, from one update to the next
_MOST_KL = 10.0  # for one episode, or a single rare token that has been learnt would decide τ for long


@dataclass
class Drift:
    """Fits ln(ESS/n) = −age/τ through −ln(ESS/n) ≈ 2·KL, which is exact for Gaussian log-ratios.

    ESS itself hangs on a few large ratios, and would have to be pooled by age.
    """

    age: float = 0.0
    kl: float = 0.0

    def add(self, ages: np.ndarray, kl: np.ndarray) -> None:
        self.age = _MEMORY * self.age + float(ages.sum())
        self.kl = _MEMORY * self.kl + float(np.minimum(kl, _MOST_KL).sum())

    @property
    def tau(self) -> float:
        """Infinite until a draw has both an age and some drift."""
        return self.age / (2 * self.kl) if self.age > 0 and self.kl > 0 else math.inf
