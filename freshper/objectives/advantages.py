"""Returns and advantages without a critic, for REINFORCE++ and GRPO."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from freshper.trajectory import Trajectory

Doubles = NDArray[np.float64]
_NO_SPREAD = 1e-6  # below this, returns differ by rounding alone, which whitening would blow up


def with_returns(
    batch: Sequence[Trajectory], *, centre: bool, gamma: float, kl_reward: float
) -> list[Trajectory]:
    """γ discounts by the turn. With `centre`, each turn's baseline is its group's mean reward-to-go."""
    to_go = [reward_to_go(episode.rewards.astype(np.float64), gamma) for episode in batch]
    if centre:
        to_go = centred(to_go, [episode.group for episode in batch])
    return [_less_kl(episode, by_turn, kl_reward) for episode, by_turn in zip(batch, to_go, strict=True)]


def with_group_scores(batch: Sequence[Trajectory], gamma: float, kl_reward: float) -> list[Trajectory]:
    """GRPO: every token gets its episode's whole return, standardized in the group."""
    totals = np.array([reward_to_go(episode.rewards.astype(np.float64), gamma)[0] for episode in batch])
    groups = np.array([episode.group for episode in batch])
    scores = np.zeros(len(batch))
    for group in np.unique(groups):
        members = totals[groups == group]
        if (spread := members.std(ddof=1)) > _NO_SPREAD:
            scores[groups == group] = (members - members.mean()) / spread
    pairs = zip(batch, scores, strict=True)
    return [_less_kl(episode, np.full(len(episode.rewards), score), kl_reward) for episode, score in pairs]


def with_advantages(batch: Sequence[Trajectory], clip: float) -> list[Trajectory]:
    returns = np.concatenate([np.asarray(episode.returns, np.float64) for episode in batch])
    spread = returns.std()
    whitened = (returns - returns.mean()) / spread if spread > _NO_SPREAD else np.zeros_like(returns)
    ends = np.cumsum([len(episode.logprobs) for episode in batch])
    parts = np.split(whitened.clip(-clip, clip), ends[:-1])
    return [
        replace(episode, advantages=part.astype(np.float32))
        for episode, part in zip(batch, parts, strict=True)
    ]


def reward_to_go(rewards: Doubles, gamma: float) -> Doubles:
    to_go = rewards.copy()
    for turn in reversed(range(len(rewards) - 1)):
        to_go[turn] += gamma * to_go[turn + 1]
    return to_go


def kl_penalties(episode: Trajectory, kl_reward: float) -> Doubles:
    """For each sampled token."""
    if not kl_reward:
        return np.zeros(len(episode.logprobs))
    assert episode.reference_logprobs is not None
    return kl_reward * (episode.logprobs - episode.reference_logprobs).astype(np.float64)


def centred(to_go: Sequence[Doubles], groups: Sequence[int]) -> list[Doubles]:
    """An episode that has ended counts as 0 in the mean of later turns."""
    members = defaultdict(list)
    for values, group in zip(to_go, groups, strict=True):
        members[group].append(values)
    means = {}
    for group, rows in members.items():
        if len(rows) < 2:
            raise ValueError("A group of one episode cannot be centred: its advantage would always be 0.")
        total = np.zeros(max(map(len, rows)))
        for row in rows:
            total[: len(row)] += row
        means[group] = total / len(rows)
    return [values - means[group][: len(values)] for values, group in zip(to_go, groups, strict=True)]


def _less_kl(episode: Trajectory, by_turn: Doubles, kl_reward: float) -> Trajectory:
    to_come = np.cumsum(kl_penalties(episode, kl_reward)[::-1])[::-1]
    return replace(episode, returns=(np.repeat(by_turn, episode.reply_lengths) - to_come).astype(np.float32))
