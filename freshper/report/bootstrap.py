"""Summaries across settings, after Agarwal et al. (arXiv 2108.13264), with intervals fit for few seeds."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import stdtrit

from freshper.report.statistics import SEEDS_FOR_INTERVAL, Estimate

RESAMPLES = 2000
Strata = Sequence[np.ndarray]
"""One array for each setting, with seeds along the last axis."""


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
