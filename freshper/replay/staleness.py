"""How far the policy has moved from the episodes that it replays, from the update's own forward pass."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from freshper.trajectory import LARGEST_LOG_RATIO, PolicyOutput, Trajectory


@dataclass(frozen=True)
class Staleness:
    """How stale the replayed episodes of one update were. Each array has one value for each episode."""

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
    """Compare the outputs of an update at the step `now` with what the episodes had at their birth."""

    def stored(name: str) -> np.ndarray:
        return np.concatenate([getattr(episode, name) for episode in episodes])

    logprobs = np.concatenate([output.logprobs for output in outputs], dtype=np.float64)
    ratio_minus_one = np.expm1(np.minimum(logprobs - stored("logprobs"), LARGEST_LOG_RATIO))
    is_clipped = np.zeros(len(logprobs), bool)
    if all(episode.advantages is not None for episode in episodes):
        is_clipped = ratio_minus_one * np.sign(stored("advantages")) > ratio_clip
    return Staleness(
        ages=np.array([now - episode.birth for episode in episodes]),
        uses=np.array([episode.usage.replays for episode in episodes]),
        log_ratios=_sum_by_episode(_token_log_ratios(episodes, outputs), outputs),
        kl=kl_from_birth(episodes, outputs),
        tokens=np.array([len(output.logprobs) for output in outputs]),
        clipped=_sum_by_episode(is_clipped, outputs),
        entropy=_sum_by_episode(np.concatenate([output.entropy for output in outputs]), outputs),
    )


def kl_from_birth(episodes: Sequence[Trajectory], outputs: Sequence[PolicyOutput]) -> np.ndarray:
    """Return, for each episode, an estimate of KL(now ‖ birth)."""
    log_r = _token_log_ratios(episodes, outputs)
    # Over the old policy's tokens, r·log r − (r − 1) has that mean, and is never negative.
    return _sum_by_episode(np.exp(log_r) * log_r - np.expm1(log_r), outputs)


def _token_log_ratios(episodes: Sequence[Trajectory], outputs: Sequence[PolicyOutput]) -> np.ndarray:
    now = np.concatenate([output.logprobs for output in outputs], dtype=np.float64)
    at_birth = np.concatenate([episode.birth_logprobs for episode in episodes])
    return np.minimum(now - at_birth, LARGEST_LOG_RATIO)


def _sum_by_episode(per_token: np.ndarray, outputs: Sequence[PolicyOutput]) -> np.ndarray:
    tokens = np.array([len(output.logprobs) for output in outputs])
    return np.add.reduceat(per_token, np.cumsum(tokens) - tokens, dtype=np.float64)


@dataclass
class Pool:
    """Running sums of staleness over replayed episodes, from which the logged means follow."""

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
    """A pool for each stretch between two evaluations and each age bin: 0, 1, 2–3, 4–7 and so on."""

    def __init__(self, state: Sequence[Any] = ()) -> None:
        self._pools = {(stretch_end, age_bin): Pool(**pool) for stretch_end, age_bin, pool in state}

    def add(self, drawn: Staleness, stretch_end: int) -> None:
        _, bins = np.frexp(drawn.ages)
        for age_bin in np.unique(bins).tolist():
            self._pools.setdefault((stretch_end, age_bin), Pool()).add(drawn, bins == age_bin)

    def rows(self) -> list[dict[str, float]]:
        ordered = sorted(self._pools.items())
        return [{"iteration": end, "draws": pool.draws} | pool.means() for (end, _), pool in ordered]

    def state(self) -> list[Any]:
        return [[*key, asdict(pool)] for key, pool in self._pools.items()]
