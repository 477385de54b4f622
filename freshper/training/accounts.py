"""Counts what a run plays, scores, trains on and replays, and turns that into each iteration's metrics.

A collected episode is *fresh* until the method scores it or makes any update. Its first place in that update
is on-policy use, and the minibatches of one batch count as one update here. Every other place that an episode
has in an update is a *replay*.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from freshper.config.spec import Parts, RunSpec
from freshper.errors import UserError
from freshper.learner.learner import Update
from freshper.objectives.returns import NO_SPREAD
from freshper.replay import FifoBuffer, ReplayBuffer
from freshper.replay.staleness import ByAge, Pool, measure
from freshper.rollout.episode import Outcome
from freshper.runs.folder import MetricsRow
from freshper.training.evaluation import next_evaluation, summarise
from freshper.trajectory import Floats, PolicyOutput, Trajectory, Transcript, by_group, sampled_tokens

_TRAINING_MEASURES = ("success", "score", "valid", "cut_replies", "cut_episodes", "grading_timeouts")
_RESERVED_PREFIXES = ("eval_", "validation_", "time_", "memory_")


@dataclass
class Counts:
    """A run's totals, as checkpoints store them. A dict lacks what the run has not always counted."""

    iteration: int = 0
    episodes: int = 0  # the lost ones too, so that all runs have the same budget
    updates: int = 0
    tokens: int = 0  # sampled for training
    trained: dict[str, int] = field(default_factory=lambda: {"episodes": 0, "tokens": 0})
    extras: dict[str, int] = field(
        default_factory=lambda: {"tokens_scored": 0, "episodes_replayed": 0, "env_steps": 0}
    )
    problems: int = 0  # taken from the stream
    lost: int = 0
    retried: int = 0  # the attempts after a first

    def add_scored(self, episodes: Sequence[Trajectory]) -> None:
        """Count a forward pass without a gradient."""
        if self.extras:
            self.extras["tokens_scored"] += sampled_tokens(episodes)

    def row(self) -> MetricsRow:
        row = {name: getattr(self, name) for name in ("iteration", "episodes", "updates", "tokens")}
        return row | {f"{name}_trained": total for name, total in self.trained.items()} | self.extras


class Uses(NamedTuple):
    """The episodes of one update, for the run's log. Each list has one value for each episode."""

    update: int
    step: int
    episodes: list[Trajectory]
    outputs: list[PolicyOutput]
    is_replay: list[bool]
    weights: list[float]
    priorities: dict[int, float]  # by episode id


@dataclass
class IterationLog:
    """What has happened so far in one iteration."""

    problems: int = 0  # taken from the stream
    groups: int = 0
    outcomes: list[Outcome] = field(default_factory=list)
    played: list[Trajectory] = field(default_factory=list)  # without the lost episodes
    births: list[tuple[Trajectory, PolicyOutput]] = field(default_factory=list)
    """The episodes that the learner saw with the weights that played them, each with its output."""
    updates: list[Update] = field(default_factory=list)
    staleness: Pool = field(default_factory=Pool)  # of the replays
    replay_checksum: int = 0
    # The rest is for the run's log. The first two are by episode id, and the last by split and test set.
    transcripts: dict[int, Transcript | None] = field(default_factory=dict)
    advantages: dict[int, Floats | None] = field(default_factory=dict)
    uses: list[Uses] = field(default_factory=list)
    evaluated: dict[tuple[str, str | None], list[Trajectory]] = field(default_factory=dict)


class Accounts:
    """Is told of every episode that is played, and of each use of it. Only the main process records."""

    def __init__(self, spec: RunSpec, parts: Parts) -> None:
        self._spec = spec
        self._parts = parts
        self.counts = Counts()
        self.staleness_by_age = ByAge()
        self.fresh_ids: set[int] = set()
        self._played_before_reset = 0
        self.current = IterationLog()

    @property
    def step(self) -> int:
        """The clock that ages are measured on."""
        return self.counts.updates if self._spec.age_unit == "updates" else self.counts.iteration

    def begin_iteration(self) -> None:
        self.counts.iteration += 1
        self.current = IterationLog()
        if self._spec.lag:  # a lagged batch is fresh only in its own iteration
            self.fresh_ids.clear()

    def record_played(self, outcomes: list[Outcome], episodes: list[Trajectory], groups: int) -> None:
        """Record what became of some tasks, and those of their episodes that were not lost."""
        counts, lost = self.counts, len(outcomes) - len(episodes)
        counts.episodes += len(outcomes)
        counts.tokens += sampled_tokens(episodes) - sum(episode.given_actions for episode in episodes)
        if "env_steps" in counts.extras:  # with those of given turns and of failed attempts
            counts.extras["env_steps"] += sum(outcome.env_steps for outcome in outcomes)
        counts.lost += lost
        counts.retried += sum(len(outcome.failures) for outcome in outcomes) - lost
        self.current.outcomes += outcomes
        self.current.played += episodes
        self.current.groups += groups
        self.fresh_ids.update(episode.id for episode in episodes)

    def record_scored(self, episodes: list[Trajectory], outputs: list[PolicyOutput]) -> None:
        """Record that the method has scored these episodes."""
        self.counts.add_scored(episodes)
        self.record_births(episodes, outputs, self.counts.updates)
        self.fresh_ids.difference_update(episode.id for episode in episodes)

    def record_update(
        self, episodes: list[Trajectory], update: Update, weights: np.ndarray | None, more_minibatches: bool
    ) -> None:
        replays, replay_outputs, is_replay = [], [], []
        for episode, output in zip(episodes, update.outputs, strict=True):
            is_replay.append(episode.id not in self.fresh_ids)
            if episode.id in self.fresh_ids:
                self.fresh_ids.remove(episode.id)
            else:
                episode.usage.replays += 1
                replays.append(episode)
                replay_outputs.append(output)
        if not more_minibatches:
            self.fresh_ids.clear()

        if replays:
            staleness = measure(replays, replay_outputs, self.step, self._spec.ratio_clip)
            self.current.staleness.add(staleness)
            self.staleness_by_age.add(staleness, next_evaluation(self._spec, self.counts.iteration))
            ids = np.array([episode.id for episode in replays], np.int64)
            self.current.replay_checksum = zlib.crc32(ids.tobytes(), self.current.replay_checksum)
        self.record_births(episodes, update.outputs, self.counts.updates)
        self.current.updates.append(update)
        counts = self.counts
        listed = [1.0] * len(episodes) if weights is None else weights.tolist()
        priorities = self._priorities({episode.id for episode in replays})
        outputs = list(update.outputs)  # the method may reorder its own list
        uses = Uses(counts.updates + 1, self.step, episodes, outputs, is_replay, listed, priorities)
        self.current.uses.append(uses)
        counts.updates += 1
        if counts.trained:
            counts.trained["episodes"] += len(episodes)
            counts.trained["tokens"] += sampled_tokens(episodes)
        if counts.extras:
            counts.extras["episodes_replayed"] += len(replays)

    def record_reset(self) -> None:
        """Record that the weights have changed without an update, and so are not those that have played."""
        self._played_before_reset = self.counts.episodes

    def record_births(self, episodes: list[Trajectory], outputs: list[PolicyOutput], version: int) -> None:
        """Give the episodes that the weights `version` played their `birth_logprobs`, from those weights."""
        for episode, output in zip(episodes, outputs, strict=True):
            has_same_weights = episode.version == version and episode.id >= self._played_before_reset
            if has_same_weights and episode.usage.birth_logprobs is None:
                episode.usage.birth_logprobs = output.logprobs.copy()
                self.current.births.append((episode, output))

    def metrics(self, learning_rate: float) -> MetricsRow:
        """Return the metrics of the iteration that has just ended, those of the run's parts included."""
        current = self.current
        row = {"learning_rate": learning_rate}
        if self._spec.env_retries is not None:
            row |= {"episodes_lost": self.counts.lost, "episodes_retried": self.counts.retried}
        if current.played:
            summary = summarise(current.played)
            row |= {f"train_{name}": summary[name] for name in _TRAINING_MEASURES if name in summary}
            row["train_reward_spread"] = self._reward_spread(current.played)
        if current.births:
            episodes, outputs = zip(*current.births, strict=True)
            row["logprob_gap"] = checked_logprob_gap(episodes, outputs, self._spec, self.counts.iteration)
            row["surprisal"] = -float(np.concatenate([output.logprobs for output in outputs]).mean())
            row["entropy"] = float(np.concatenate([output.entropy for output in outputs]).mean())
            buffers = self._buffers(ReplayBuffer, FifoBuffer)
            if buffers:
                episode_bytes = fmean(episode.nbytes for episode in episodes[::8])
                row["memory_buffer_gb"] = sum(map(len, buffers)) * episode_bytes / 1e9
        if current.updates:
            row["loss"] = current.updates[0].loss
            row["grad_norm"] = current.updates[0].grad_norm
            row["grad_norm_max"] = max(update.grad_norm for update in current.updates)
            logged: dict[str, list[float]] = {}
            for update in current.updates:
                for name, value in update.metrics.items():
                    logged.setdefault(name, []).append(value)
            row |= {f"loss_{name}": fmean(values) for name, values in logged.items()}
        if current.staleness.draws:
            row |= {f"replay_{name}": value for name, value in current.staleness.means().items()}
            row["replay_checksum"] = current.replay_checksum

        totals = self.counts.row()
        for part in self._parts:
            for name, value in part.metrics().items():
                place = f"{type(part).__name__}.metrics: {name}"
                if not isinstance(name, str) or name in row | totals or name.startswith(_RESERVED_PREFIXES):
                    raise UserError(f"{place} is one of the trainer's own names. Choose another.")
                if not (hasattr(value, "__float__") and math.isfinite(value)):
                    raise UserError(f"{place} is {value!r}. Give a finite number, or leave it out for now.")
                row[name] = float(value)
        return row

    def _buffers(self, *kinds: type) -> list[Any]:
        """Return the buffers of these kinds among the method's attributes."""
        return [value for value in vars(self._parts.method).values() if isinstance(value, kinds)]

    def _priorities(self, ids: set[int]) -> dict[int, float]:
        """Return the base priorities of those of these episodes that were drawn, alone or in a group."""
        found: dict[int, float] = {}
        for buffer in self._buffers(ReplayBuffer):
            for item, priority in buffer.recently_drawn():
                if len(found) == len(ids):
                    break
                for episode in item if isinstance(item, list | tuple) else [item]:
                    if isinstance(episode, Trajectory) and episode.id in ids:
                        found.setdefault(episode.id, priority)
        return found

    def _reward_spread(self, episodes: list[Trajectory]) -> float:
        """Return the widest gap between rewards that the estimator compares with each other."""
        groups = [group for group in by_group(episodes) if len(group) > 1]
        if not groups or self._parts.estimator.critic_weight:
            groups = [episodes]
        spread = max(float(np.ptp([episode.reward for episode in group])) for group in groups)
        return spread if spread > NO_SPREAD else 0.0


def checked_logprob_gap(
    episodes: Sequence[Trajectory], outputs: Sequence[PolicyOutput], spec: RunSpec, iteration: int
) -> float:
    """Return the mean gap between the sampler's and the learner's log-probs. Raise if it is too wide."""
    pairs = zip(episodes, outputs, strict=True)
    # Given tokens were sampled by other weights.
    gaps = np.concatenate([(output.logprobs - one.logprobs)[one.given_actions :] for one, output in pairs])
    gap = float(np.abs(gaps).mean()) if len(gaps) else 0.0
    if gap > spec.max_logprob_gap:
        raise UserError(
            f"logprob_gap is {gap:.3g} at iteration {iteration}: the sampler and the learner "
            "disagree on the same tokens, so the weight sync is broken for this model. Try "
            "sampler=transformers or dtype=float32, or raise max_logprob_gap."
        )
    return gap
