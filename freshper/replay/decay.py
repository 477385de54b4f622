"""Exact age decay without a scan.

In p·exp(−(t − birth)/τ) the factor exp(−t/τ) is common to all entries and cancels on normalising. So a
leaf that holds (p·exp((birth − reference)/τ))^α is right at every t, whatever the reference time. Only
the range of a float makes us move it.
"""

from dataclasses import dataclass, replace

import numpy as np

# The sum of the leaves stays near exp(±300) at worst. A float ends at about exp(±709), so no sum
# overflows, and a leaf underflows only when its probability is below exp(−400).
LOG_RANGE = 300.0
_STEEPEST = 1e280  # a step of age then outweighs any priority, and no age overflows


@dataclass(frozen=True)
class Decay:
    """Turns base priorities and births into the logs of the tree's leaves."""

    alpha: float
    tau: float  # infinite for no decay
    reference: int = 0
    log_unit: float = 0.0  # taken off every log, which keeps extreme priorities in range too
    all_zero: bool = False  # no base priority is positive; they count as equal, the limit of ε → 0

    @np.errstate(divide="ignore")
    def log_leaves(self, bases: np.ndarray, births: np.ndarray) -> np.ndarray:
        if self.all_zero or self.alpha == 0:
            bases = np.ones_like(bases)
        rate = min(self.alpha / self.tau, _STEEPEST)
        return self.alpha * np.log(bases) + (births - self.reference) * rate - self.log_unit

    def rebased(self, bases: np.ndarray, births: np.ndarray) -> "Decay":
        """Return the decay that gives the same distribution over these entries, with the largest leaf 1."""
        if len(bases) == 0:
            return self
        all_zero = not bases.any()
        newest = (births if all_zero else births[bases > 0]).max()
        moved = Decay(self.alpha, self.tau, reference=int(newest), all_zero=all_zero)
        return replace(moved, log_unit=float(moved.log_leaves(bases, births).max()))

    def is_old(self, step: int) -> bool:
        """Return whether entries born at `step` have used up half of the range."""
        return self.alpha * (step - self.reference) / self.tau > LOG_RANGE / 2
