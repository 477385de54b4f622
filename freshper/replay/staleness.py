"""How far the policy has moved from the episodes that it replays, from the update's own forward pass."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from freshper.trajectory import LARGEST_LOG_RATIO, PolicyOutput, Trajectory


@dataclass(frozen=True)
class Staleness:
    """One value for each drawn episode."""

    ages: np.ndarray
    uses: np.ndarray
    log_ratios: np.ndarray  # log p_now − log p_birth of the whole episode
    kl: np.ndarray
    tokens: np.ndarray  # how many it sampled; the next two are sums over those
    clipped: np.ndarray
    entropy: np.ndarray


def measure(
    episodes: Sequence[Trajectory], outputs: Sequence[PolicyOutput], now: int, ratio_clip: float
) -> Staleness:
    def stored(name: str) -> np.ndarray:
        return np.concatenate([getattr(episode, name) for episode in episodes])

    logprobs = np.concatenate([output.logprobs for output in outputs], dtype=np.float64)
    past_one = np.expm1(np.minimum(logprobs - stored("logprobs"), LARGEST_LOG_RATIO))
    direction = (
        0 if any(episode.advantages is None for episode in episodes) else np.sign(stored("advantages"))
    )
    return Staleness(
        ages=np.array([now - episode.birth for episode in episodes]),
        uses=np.array([episode.usage.replays for episode in episodes]),
        log_ratios=_by_episode(_drift(episodes, outputs), outputs),
        kl=kl_from_birth(episodes, outputs),
        tokens=np.array([len(output.logprobs) for output in outputs]),
        clipped=_by_episode(past_one * direction > ratio_clip, outputs),
        entropy=_by_episode(np.concatenate([output.entropy for output in outputs]), outputs),
    )


def kl_from_birth(episodes: Sequence[Trajectory], outputs: Sequence[PolicyOutput]) -> np.ndarray:
    """For each episode, an estimate of KL(now ‖ birth)."""
    drift = _drift(episodes, outputs)
    # Over the old policy's tokens, r·log r − (r − 1) has that mean, and is never negative.
    return _by_episode(np.exp(drift) * drift - np.expm1(drift), outputs)


def _drift(episodes: Sequence[Trajectory], outputs: Sequence[PolicyOutput]) -> np.ndarray:
    now = np.concatenate([output.logprobs for output in outputs], dtype=np.float64)
    return np.minimum(
        now - np.concatenate([episode.birth_logprobs for episode in episodes]), LARGEST_LOG_RATIO
    )


def _by_episode(per_token: np.ndarray, outputs: Sequence[PolicyOutput]) -> np.ndarray:
    tokens = np.array([len(output.logprobs) for output in outputs])
    return np.add.reduceat(per_token, np.cumsum(tokens) - tokens, dtype=np.float64)


@dataclass
class Pool:
    """Sums over draws."""

    draws: int = 0
    tokens: int = 0
    sums: dict[str, float] = field(default_factory=dict)
    log_sum: float = -np.inf  # of the episodes' ratios
    log_sum_of_squares: float = -np.inf

    def add(self, drawn: Staleness, among: Any = slice(None)) -> None:
        log_ratios = drawn.log_ratios[among]
        self.draws += len(log_ratios)
        self.tokens += int(drawn.tokens[among].sum())
        for name in ("ages", "uses", "kl", "clipped", "entropy"):
            self.sums[name] = self.sums.get(name, 0.0) + float(getattr(drawn, name)[among].sum())
        self.log_sum = float(np.logaddexp.reduce(log_ratios, initial=self.log_sum))
        self.log_sum_of_squares = float(np.logaddexp.reduce(2 * log_ratios, initial=self.log_sum_of_squares))

    def means(self) -> dict[str, float]:
        return {
            "age": self.sums["ages"] / self.draws,
            "kl": self.sums["kl"] / self.draws,
            "ess": float(np.exp(2 * self.log_sum - self.log_sum_of_squares)) / self.draws,
            "clipped": self.sums["clipped"] / self.tokens,
            "entropy": self.sums["entropy"] / self.tokens,
            "uses": self.sums["uses"] / self.draws,
        }


class ByAge:
    """A pool for each stretch of the run and each of the ages 0, 1, 2–3, 4–7 and so on."""

    def __init__(self, state: Sequence[Any] = ()) -> None:
        self._pools = {(stretch, ages): Pool(**pool) for stretch, ages, pool in state}

    def add(self, drawn: Staleness, stretch_end: int) -> None:
        _, bins = np.frexp(drawn.ages)
        for ages in np.unique(bins).tolist():
            self._pools.setdefault((stretch_end, ages), Pool()).add(drawn, bins == ages)

    def rows(self) -> list[dict[str, float]]:
        ordered = sorted(self._pools.items())
        return [{"iteration": end, "draws": pool.draws} | pool.means() for (end, _), pool in ordered]

    def state(self) -> list[Any]:
        return [[*key, asdict(pool)] for key, pool in self._pools.items()]
