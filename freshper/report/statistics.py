"""Summaries of learning curves, with their uncertainty over seeds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, stdtrit

from freshper.report.arm import Arm
from freshper.report.methods import BASELINE
from freshper.report.study import Setting

SEEDS_FOR_INTERVAL = 3
RESAMPLES = 2000
Strata = Sequence[np.ndarray]
"""One array for each setting, with seeds along the last axis."""


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None  # half the width of the 95% interval


def estimate(per_seed: np.ndarray) -> Estimate:
    has_interval = len(per_seed) >= SEEDS_FOR_INTERVAL
    return Estimate(float(per_seed.mean()), float(margin(per_seed)) if has_interval else None)


def margin(per_seed: np.ndarray) -> np.ndarray:
    """Half the width of the Student-t 95% interval of the mean along the first axis."""
    seeds = len(per_seed)
    return stdtrit(seeds - 1, 0.975) * per_seed.std(axis=0, ddof=1) / np.sqrt(seeds)


def weighted_sum(samples: Sequence[np.ndarray], weights: Sequence[float], looks: int = 1) -> Estimate:
    """Of the means of independent samples, with Welch's interval. For one sample, that is Student's.

    The intervals of `looks` such sums hold all together 95% of the time, by Bonferroni's bound.
    """
    total = float(np.dot(weights, [sample.mean() for sample in samples]))
    sizes = np.array([len(sample) for sample in samples])
    if sizes.min() < SEEDS_FOR_INTERVAL:
        return Estimate(total, None)
    variances = np.square(weights) * [sample.var(ddof=1) for sample in samples] / sizes
    if not variances.any():
        return Estimate(total, 0.0)
    freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    return Estimate(total, float(stdtrit(freedom, 1 - 0.025 / looks) * np.sqrt(variances.sum())))


def shared_seeds(*arms: Arm) -> list[int]:
    return sorted(set.intersection(*(set(arm.curves) for arm in arms)))


def final_gains(arm: Arm, other: Arm) -> np.ndarray:
    """In success, for each seed that both have finished."""
    seeds = shared_seeds(arm, other)
    return np.array([arm.curves[seed][-1].success - other.curves[seed][-1].success for seed in seeds])


def gains_over_baseline(setting: Setting, arm: Arm) -> np.ndarray:
    baseline = setting.baseline_of(arm)
    return final_gains(arm, baseline) if baseline and arm.method != BASELINE else np.empty(0)


def paired_estimate(arm: Arm, other: Arm) -> Estimate:
    return estimate(final_gains(arm, other))


def spent_to_reach(curves: np.ndarray, spent: np.ndarray, target: float) -> np.ndarray:
    """For each seed, what it had spent at its first evaluation at or above `target`; ∞ if it has none."""
    return np.where(curves >= target - 1e-9, spent, np.inf).min(axis=1)


class MedianInterval(NamedTuple):
    low: float
    high: float
    confidence: float


def median_interval(per_seed: np.ndarray) -> MedianInterval | None:
    """Between two of the values, so it assumes nothing of their distribution, and they may be infinite.

    It is the narrowest with 95% confidence. Under six seeds, even their whole range has less.
    """
    if (seeds := len(per_seed)) < SEEDS_FOR_INTERVAL:
        return None
    confidences = 1 - 2 * bdtr(np.arange(seeds // 2), seeds, 0.5)  # of leaving out 0, 1, ... at each end
    cut, ordered = max(0, int((confidences >= 0.95).sum()) - 1), np.sort(per_seed)
    return MedianInterval(float(ordered[cut]), float(ordered[-1 - cut]), float(confidences[cut]))


def band(per_seed: np.ndarray, metric: str) -> np.ndarray:
    """The low and the high end of the 95% interval along the first axis; of the range, with too few seeds."""
    if len(per_seed) < SEEDS_FOR_INTERVAL:
        return np.array([per_seed.min(axis=0), per_seed.max(axis=0)])
    ends = np.array([per_seed.mean(axis=0) + side * margin(per_seed) for side in (-1, 1)])
    return ends if metric == "score" else ends.clip(0, 1)


def summaries(arm: Arm, metric: str) -> dict[str, Estimate]:
    """Start, final, peak and mean of each seed's curve, averaged. Empty if no run is complete."""
    if not arm.curves:
        return {}
    return {name: estimate(values) for name, values in _per_seed(arm.values(metric, arm.curves)).items()}


def final_measures(arm: Arm) -> dict[str, Estimate]:
    """The last value of each measure that all of the arm's complete runs have."""
    finals = [curve[-1].measures for curve in arm.curves.values()]
    names = [name for name in finals[0] if all(name in final for final in finals)] if finals else []
    return {name: estimate(np.array([final[name] for final in finals])) for name in names}


@dataclass(frozen=True)
class Gain:
    """One arm minus another, seed by seed, over the seeds that both have finished."""

    seeds: int
    differences: dict[str, Estimate]  # of the final, peak and mean
    relative_peak: float | None  # a ratio says nothing unless the baseline is positive


def gain(arm: Arm, baseline: Arm, metric: str) -> Gain:
    seeds = shared_seeds(arm, baseline)
    if not seeds:
        return Gain(0, {}, None)
    ours, theirs = _per_seed(arm.values(metric, seeds)), _per_seed(baseline.values(metric, seeds))
    differences = {name: estimate(ours[name] - theirs[name]) for name in ("final", "peak", "mean")}
    baseline_peak = float(theirs["peak"].mean())
    # Peaks that cancel, such as 0.1, 0.2 and −0.3, leave a rounding error and not a positive baseline.
    relative_peak = differences["peak"].mean / baseline_peak if baseline_peak > 1e-9 else None
    return Gain(len(seeds), differences, relative_peak)


def _per_seed(curves: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "start": curves[:, 0],
        "final": curves[:, -1],
        "peak": curves.max(axis=1),
        "mean": curves.mean(axis=1),
    }


# Across settings, after Agarwal et al. (arXiv 2108.13264), with intervals fit for few seeds.


def interquartile_mean(strata: Strata) -> np.ndarray:
    """Of all runs together: the mean without the lowest and the highest quarter."""
    runs = np.sort(np.concatenate(strata, axis=-1))
    cut = runs.shape[-1] // 4
    return runs[..., cut : runs.shape[-1] - cut].mean(axis=-1)


def probability_of_improvement(strata: Strata) -> np.ndarray:
    """That a run of one arm beats a run of the other, in the mean over settings. A tie counts half.

    The first axis of each stratum holds the two arms.
    """
    signs = [
        np.sign(ours[..., :, None] - theirs[..., None, :]).mean(axis=(-2, -1)) for ours, theirs in strata
    ]
    return (1 + np.mean(signs, axis=0)) / 2


def bootstrapped(statistic: Callable[[Strata], np.ndarray], strata: Strata) -> Estimate:
    """Redraws each setting's seeds, keeping a seed's runs together.

    Percentiles of so few seeds are too narrow. So the margin is the deviation of the redrawn statistic,
    widened as Student's interval is. If no redraw moves it, the margin is unknown, not 0.
    """
    value, sizes = float(statistic(strata)), [stratum.shape[-1] for stratum in strata]
    if (fewest := min(sizes)) < SEEDS_FOR_INTERVAL:
        return Estimate(value, None)
    random = np.random.default_rng(0)
    redrawn = [s[..., random.integers(n, size=(RESAMPLES, n))] for s, n in zip(strata, sizes, strict=True)]
    widening = stdtrit(sum(sizes) - len(sizes), 0.975) * np.sqrt(fewest / (fewest - 1))
    deviation = float(statistic(redrawn).std())
    return Estimate(value, float(widening * deviation) if deviation > 1e-12 else None)
