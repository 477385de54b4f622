"""RT-PG: a window of batches under a power-mean correction (Montenegro et al., arXiv 2506.06178)."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from freshper.methods.base import Method, Trainer
from freshper.objectives import ReinforcePlusPlus
from freshper.replay import FifoBuffer
from freshper.schema import AnyCase, at_most
from freshper.trajectory import LARGEST_LOG_RATIO

Coefficients = Literal["adaptive", "fixed", "naive"]
_LOG_CONFIDENCE = np.log(5)  # ln(1/δ) at the authors' δ = 0.2


class RTPG(Method):
    """One unclipped update an iteration, on the last `window` batches."""

    title, colour, marker = "RT-PG", "#882255", ">"
    defaults = {"loss": "reinforce"}

    class Keys(Method.Keys):
        window: Annotated[PositiveInt, at_most(1000)] = 4
        """The number of batches in each update, the fresh one included."""
        coefficients: Annotated[Coefficients, AnyCase] = "adaptive"
        """How the correction is set: each batch's divergence is measured (`adaptive`), taken to be
        `divergence_bound` (`fixed`), or ignored, which is ordinary importance sampling (`naive`)."""
        divergence_bound: Annotated[float, Field(ge=1)] = 2.0
        """The bound on 1 + χ² that `fixed` coefficients assume."""

    keys: Keys

    def setup(self) -> None:
        self.buffer = FifoBuffer(self.keys.window * self.run.batch_size)

    def iterate(self, trainer: Trainer) -> None:
        fresh = [episode.with_advantages(np.asarray(episode.returns)) for episode in trainer.collect()]
        outputs = trainer.score(fresh)  # which, without lag, gives them their birth_logprobs
        self.buffer.add(fresh)
        window = list(self.buffer)
        # A weight depends on its whole batch's ratios, so they take a forward pass of their own.
        outputs = trainer.score(window[: -len(fresh)]) + outputs
        log_ratios = [
            (output.logprobs - episode.birth_logprobs).sum(dtype=np.float64)
            for episode, output in zip(window, outputs, strict=True)
        ]
        by_batch = np.reshape(log_ratios, (-1, len(fresh)))
        weights = episode_weights(by_batch, self.keys.coefficients, self.keys.divergence_bound)
        trainer.update(window, weights.ravel(), denominator=1.0)

    def check(self) -> None:
        if not isinstance(self.estimator, ReinforcePlusPlus):
            raise ValueError(
                "backbone: rtpg estimates the plain policy gradient, which rescaled advantages would bias. "
                "Set backbone=reinforce for it."
            )

    def ignored_keys(self) -> set[str]:
        if self.keys.coefficients == "fixed":
            return {"advantage_clip"}
        return {"advantage_clip", "divergence_bound"}


def episode_weights(log_ratios: np.ndarray, kind: Coefficients, divergence_bound: float) -> np.ndarray:
    """Return what multiplies each episode's gradient: α / N / ((1 − λ)·p_birth/p_now + λ).

    `log_ratios` is (batches, N), of log p_now − log p_birth over whole episodes.
    """
    shares, shrinkage = (column[:, None] for column in coefficients(log_ratios, kind, divergence_bound))
    with np.errstate(divide="ignore"):
        logs = -np.logaddexp(np.log1p(-shrinkage) - log_ratios, np.log(shrinkage))
    return shares / log_ratios.shape[1] * np.exp(np.minimum(logs, LARGEST_LOG_RATIO))


def coefficients(
    log_ratios: np.ndarray, kind: Coefficients, divergence_bound: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each batch's share α and shrinkage λ."""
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
