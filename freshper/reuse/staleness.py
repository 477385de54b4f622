"""How far the policy has moved from the episodes that it replays, from the update's own forward pass."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from freshper.objectives import LARGEST_LOG_RATIO
from freshper.reuse.entries import Batch
from freshper.trajectory import Seen


@dataclass(frozen=True)
class Observed:
    """One value for each drawn episode."""

    ages: np.ndarray
    uses: np.ndarray
    log_ratios: np.ndarray  # log p_now − log p_birth of the whole episode
    kl: np.ndarray
    tokens: np.ndarray  # how many it sampled; the next two are sums over those
    clipped: np.ndarray
    entropy: np.ndarray


def observe(batch: Batch, seen: Sequence[Seen], now: int, ratio_clip: float) -> Observed:
    tokens = np.array([len(one.logprobs) for one in seen])

    starts = np.cumsum(tokens) - tokens

    def by_episode(per_token: np.ndarray) -> np.ndarray:
        return np.add.reduceat(per_token, starts, dtype=np.float64)

    def stored(name: str) -> np.ndarray:
        return np.concatenate([getattr(episode, name) for episode in batch.episodes])

    logprobs = np.concatenate([one.logprobs for one in seen], dtype=np.float64)
    at_birth = np.concatenate([entry.birth_logprobs for entry in batch.entries])
    drift = np.minimum(logprobs - at_birth, LARGEST_LOG_RATIO)
    past_one = np.expm1(np.minimum(logprobs - stored("logprobs"), LARGEST_LOG_RATIO))
    return Observed(
        ages=np.array([now - entry.birth for entry in batch.entries]),
        uses=np.array([entry.uses for entry in batch.entries]),
        log_ratios=by_episode(drift),
        # Over the old policy's tokens, r·log r − (r − 1) has the mean KL(now ‖ birth), and is never negative.
        kl=by_episode(np.exp(drift) * drift - np.expm1(drift)),
        tokens=tokens,
        clipped=by_episode(past_one * np.sign(stored("advantages")) > ratio_clip),
        entropy=by_episode(np.concatenate([one.entropy for one in seen])),
    )


@dataclass
class Pool:
    """Sums over draws."""

    draws: int = 0
    tokens: int = 0
    sums: dict[str, float] = field(default_factory=dict)
    log_sum: float = -np.inf  # of the episodes' ratios
    log_sum_of_squares: float = -np.inf

    def add(self, observed: Observed, among: Any = slice(None)) -> None:
        log_ratios = observed.log_ratios[among]
        self.draws += len(log_ratios)
        self.tokens += int(observed.tokens[among].sum())
        for name in ("ages", "uses", "kl", "clipped", "entropy"):
            self.sums[name] = self.sums.get(name, 0.0) + float(getattr(observed, name)[among].sum())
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

    def add(self, observed: Observed, stretch_end: int) -> None:
        _, bins = np.frexp(observed.ages)
        for ages in np.unique(bins).tolist():
            self._pools.setdefault((stretch_end, ages), Pool()).add(observed, bins == ages)

    def rows(self) -> list[dict[str, float]]:
        ordered = sorted(self._pools.items())
        return [{"iteration": end, "draws": pool.draws} | pool.means() for (end, _), pool in ordered]

    def state(self) -> list[Any]:
        return [[*key, asdict(pool)] for key, pool in self._pools.items()]
