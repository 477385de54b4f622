"""Advantages and errors from a critic. A step is a turn, and nothing follows an episode's last."""

from dataclasses import replace

import numpy as np

from freshper.objectives.advantages import Doubles, kl_penalties, reward_to_go
from freshper.trajectory import Floats, Trajectory


def with_gae(episode: Trajectory, values: Floats, gamma: float, lam: float, kl_reward: float) -> Trajectory:
    """The generalized advantage estimate as the returns, and the λ-return as the critic's target."""
    errors = td_errors(turn_rewards(episode, kl_reward), values, gamma, steps=1)
    by_turn = reward_to_go(errors, gamma * lam)
    returns, targets = np.repeat([by_turn, by_turn + values], episode.reply_lengths, 1).astype(np.float32)
    return replace(episode, returns=returns, value_targets=targets)


def td_errors(rewards: Doubles, values: Floats, gamma: float, steps: int) -> Doubles:
    """For each turn, `steps` discounted rewards and the value after them, less its own value."""
    # What the value misses of the whole reward-to-go, less the part that is missed `steps` turns later too.
    missed = reward_to_go(rewards, gamma)
    missed -= values
    missed[:-steps] = missed[:-steps] - gamma**steps * missed[steps:]
    return missed


def turn_rewards(episode: Trajectory, kl_reward: float) -> Doubles:
    penalties = np.add.reduceat(kl_penalties(episode, kl_reward), episode.reply_starts)
    return (episode.rewards - penalties).astype(np.float64)
