"""RT-PG's multiple power-mean estimator (Montenegro et al., arXiv 2506.06178)."""

import numpy as np

from freshper.config.methods import Coefficients
from freshper.objectives import LARGEST_LOG_RATIO

_LOG_CONFIDENCE = np.log(5)  # ln(1/δ) at the authors' δ = 0.2


def episode_weights(log_ratios: np.ndarray, kind: Coefficients, divergence_bound: float) -> np.ndarray:
    """What multiplies each episode's gradient: α / N / ((1 − λ)·p_birth/p_now + λ).

    `log_ratios` is (batches, N), of log p_now − log p_birth over whole episodes.
    """
    shares, shrinkage = (column[:, None] for column in coefficients(log_ratios, kind, divergence_bound))
    with np.errstate(divide="ignore"):
        logs = -np.logaddexp(np.log1p(-shrinkage) - log_ratios, np.log(shrinkage))
    return shares / log_ratios.shape[1] * np.exp(np.minimum(logs, LARGEST_LOG_RATIO))


def coefficients(
    log_ratios: np.ndarray, kind: Coefficients, divergence_bound: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each batch's share α and shrinkage λ."""
    window, size = log_ratios.shape
    if kind == "naive":
        return np.full(window, 1 / window), np.zeros(window)
    divergence = np.full(window, divergence_bound)
    if kind == "adaptive":
        # N·Σr²/(Σr)² estimates 1 + χ². The plain mean of r² collapses to 0 on a stale batch.
        ratios = np.exp(log_ratios - log_ratios.max(1, keepdims=True))
        divergence = size * (ratios**2).sum(1) / ratios.sum(1) ** 2
    shares = divergence**-0.5
    shrinkage = np.sqrt(4 * _LOG_CONFIDENCE / (3 * size * window * divergence))
    return shares / shares.sum(), np.minimum(shrinkage, 1)
