"""One number for each run. A measure takes arms and seeds, and is NaN where a run lacks what it needs."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from freshper.report.arm import Arm
from freshper.report.effort import Effort
from freshper.results.records import DriftRecord

Measure = Callable[[Sequence[Arm], list[int]], np.ndarray]
"""Its result is shaped (arms, seeds)."""
LARGEST_KL_FOR_ESS = 0.5  # beyond it, a few hundred draws overestimate ESS badly
FEWEST_AGES = 3


def _curves(arms: Sequence[Arm], seeds: list[int], column: str = "success") -> np.ndarray:
    return np.array([arm.values(column, seeds) for arm in arms])


def final(arms: Sequence[Arm], seeds: list[int]) -> np.ndarray:
    """The arms may be of different lengths."""
    return np.array([arm.values("success", seeds)[:, -1] for arm in arms])


def peak(arms: Sequence[Arm], seeds: list[int]) -> np.ndarray:
    return _curves(arms, seeds).max(axis=-1)


def mean(arms: Sequence[Arm], seeds: list[int]) -> np.ndarray:
    return _curves(arms, seeds).mean(axis=-1)


def early_mean(arms: Sequence[Arm], seeds: list[int]) -> np.ndarray:
    curves = _curves(arms, seeds)
    return curves[..., : curves.shape[-1] // 2 + 1].mean(axis=-1)


def late_fall(arms: Sequence[Arm], seeds: list[int]) -> np.ndarray:
    """How far the second half lies below the best evaluation so far, on average."""
    curves = _curves(arms, seeds)
    falls = np.maximum.accumulate(curves, axis=-1) - curves
    return falls[..., (curves.shape[-1] + 1) // 2 :].mean(axis=-1)


def log_surprisal(arms: Sequence[Arm], seeds: list[int]) -> np.ndarray:
    return np.log(_curves(arms, seeds, "surprisal")[..., -1].clip(1e-9))


def at_equal(effort: Effort) -> Measure:
    """Success once each arm has spent what the cheapest one spends in all."""

    def measure(arms: Sequence[Arm], seeds: list[int]) -> np.ndarray:
        if not all(map(effort.is_recorded, arms)):
            return np.full((len(arms), len(seeds)), np.nan)
        spent = [effort.spent(arm) for arm in arms]
        budget = min(own[-1] for own in spent)
        pairs = zip(spent, _curves(arms, seeds), strict=True)
        return np.array([[np.interp(budget, own, curve) for curve in curves] for own, curves in pairs])

    return measure


def kl_exponent(arms: Sequence[Arm], seeds: list[int]) -> np.ndarray:
    return np.array([[_exponent(arm, seed, lambda drift: drift.kl) for seed in seeds] for arm in arms])


def ess_exponent(arms: Sequence[Arm], seeds: list[int]) -> np.ndarray:
    def loss(drift: DriftRecord) -> float:
        return -np.log(drift.ess) if drift.kl <= LARGEST_KL_FOR_ESS and drift.ess > 0 else np.nan

    return np.array([[_exponent(arm, seed, loss) for seed in seeds] for arm in arms])


def _exponent(arm: Arm, seed: int, value: Callable[[DriftRecord], float]) -> float:
    """The k of value = c·age^k. Drift slows as the rate falls, so each interval has its own c."""
    intervals = defaultdict(list)
    for drift in arm.usable_drifts:
        if drift.seed == seed and (measured := value(drift)) > 0:
            intervals[drift.iteration].append((drift.age, measured))
    logs = [np.log(bins) for bins in intervals.values() if len(bins) >= FEWEST_AGES]
    if not logs:
        return np.nan
    ages, values = np.concatenate([points - points.mean(axis=0) for points in logs]).T
    return float(ages @ values / (ages @ ages))
