"""What follows the fresh update: nothing, the same batch again, or draws from a buffer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from freshper.config.methods import Priority
from freshper.config.spec import RunSpec
from freshper.objectives.advantages import with_advantages
from freshper.ranks import Ranks
from freshper.replay import ReplayBuffer
from freshper.training import schedule
from freshper.training.tasks import Stream, seeds
from freshper.trajectory import Trajectory


@dataclass
class Counts:
    """A run's totals so far. Ages are measured in them."""

    iteration: int = 0
    episodes: int = 0
    updates: int = 0
    tokens: int = 0  # sampled for training


@dataclass(frozen=True)
class Batch:
    episodes: Sequence[Trajectory]
    weights: Sequence[float] | None = None
    ids: Sequence[int] = ()
    ages: Sequence[float] = ()


class SameBatch:
    """`updates` more passes over the fresh batch. With none, it is plain on-policy training."""

    buffer = None

    def __init__(self, updates: int) -> None:
        self.updates = updates

    def store(self, fresh: Sequence[Trajectory], counts: Counts) -> None:
        self._fresh = fresh

    def draw(self, counts: Counts) -> Batch:
        return Batch(self._fresh)


class Replay:
    """One buffer, in the leader's memory, serves every rank."""

    def __init__(self, spec: RunSpec, ranks: Ranks) -> None:
        self.spec, self.ranks, self.updates = spec, ranks, spec.replay_updates
        [seed] = seeds(Stream.REPLAY, spec.seed)
        self.buffer: ReplayBuffer[Trajectory] | None = None
        if ranks.leads:
            self.buffer = ReplayBuffer(spec.capacity, spec.alpha, spec.tau, spec.epsilon, seed)

    def store(self, fresh: Sequence[Trajectory], counts: Counts) -> None:
        if self.buffer is not None:
            priorities = [base_priority(episode, self.spec.priority) for episode in fresh]
            self.buffer.add(fresh, priorities, step=self._now(counts))
            self.buffer.refresh(self._now(counts))  # in the background, beside the fresh update

    def draw(self, counts: Counts) -> Batch:
        spec, batch = self.spec, None
        if self.buffer is not None:
            draw = self.buffer.sample(
                spec.batch_size, self._now(counts), schedule.beta(spec, counts.iteration)
            )
            batch = Batch(
                with_advantages(draw.items, spec.advantage_clip) if spec.whiten_replay else draw.items,
                draw.weights.tolist() if spec.importance_weights else None,
                draw.ids.tolist(),
                draw.ages.tolist(),
            )
        return self.ranks.broadcast(batch)

    def _now(self, counts: Counts) -> int:
        return counts.updates if self.spec.age_unit == "updates" else counts.iteration


def reuse_for(spec: RunSpec, ranks: Ranks) -> SameBatch | Replay:
    if spec.scheme.reuse == "none" or spec.replay_updates == 0:
        return SameBatch(0)
    return SameBatch(spec.replay_updates) if spec.scheme.reuse == "batch" else Replay(spec, ranks)


def base_priority(episode: Trajectory, kind: Priority) -> float:
    match kind:
        case "reward":
            return abs(episode.score)
        case "advantage":
            assert episode.advantages is not None
            return float(np.abs(episode.advantages).mean())
        case "constant":
            return 1.0
