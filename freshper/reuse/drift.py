"""τ from the measured drift."""

import math
from dataclasses import dataclass

from freshper.reuse.staleness import Observed

_MEMORY = 0.95  # of the sums, from one update to the next


@dataclass
class Drift:
    """Fits ln(ESS/n) = −age/τ through −ln(ESS/n) ≈ 2·KL, which is exact for Gaussian log-ratios.

    ESS itself hangs on a few large ratios, and would have to be pooled by age.
    """

    age: float = 0.0
    kl: float = 0.0

    def add(self, observed: Observed) -> None:
        self.age = _MEMORY * self.age + float(observed.ages.sum())
        self.kl = _MEMORY * self.kl + float(observed.kl.sum())

    @property
    def tau(self) -> float:
        """Infinite until a draw has both an age and some drift."""
        return self.age / (2 * self.kl) if self.age > 0 and self.kl > 0 else math.inf
