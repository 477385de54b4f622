"""What a spec's backbone makes of a fresh batch, and the loss that it trains with."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from freshper.config.spec import RunSpec
from freshper.objectives.advantages import with_advantages, with_group_scores, with_returns
from freshper.objectives.critic import with_gae
from freshper.objectives.losses import Loss, clipped_ratio, likelihood_ratio
from freshper.trajectory import Seen, Trajectory


def judged(batch: Sequence[Trajectory], seen: Sequence[Seen], spec: RunSpec) -> list[Trajectory]:
    """The batch with its advantages. Only PPO reads `seen`."""
    clip = spec.advantage_clip
    match spec.backbone:
        case "reinforce":
            batch = with_returns(
                batch, centre=spec.group_size > 1, gamma=spec.gamma, kl_reward=spec.kl_reward
            )
            return with_advantages(batch, clip) if spec.scheme.clipped else _unwhitened(batch, np.inf)
        case "grpo":
            return _unwhitened(with_group_scores(batch, spec.gamma, spec.kl_reward), clip)
        case "ppo":
            values = [np.asarray(one.values) for one in seen]
            pairs = zip(batch, values, strict=True)
            return with_advantages(
                [with_gae(*p, spec.gamma, spec.gae_lambda, spec.kl_reward) for p in pairs], clip
            )


def loss_for(spec: RunSpec) -> Loss:
    if not spec.scheme.clipped:
        return likelihood_ratio(spec.kl_loss, spec.entropy_bonus)
    value_loss = spec.value_loss if spec.has_critic else 0.0
    return clipped_ratio(spec.ratio_clip, spec.kl_loss, spec.entropy_bonus, value_loss)


def _unwhitened(batch: Sequence[Trajectory], clip: float) -> list[Trajectory]:
    return [replace(episode, advantages=np.asarray(episode.returns).clip(-clip, clip)) for episode in batch]
