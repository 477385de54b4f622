"""Losses per sampled token. The learner weights them by episode, sums them and divides by one denominator."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from freshper.objectives import LARGEST_LOG_RATIO
from freshper.trajectory import Trajectory


@dataclass(frozen=True)
class Actions:
    """One value per sampled token of a micro-batch."""

    logprobs: Tensor
    entropy: Tensor | None
    behaviour_logprobs: Tensor
    reference_logprobs: Tensor | None
    advantages: Tensor | None
    values: Tensor | None = None  # the critic's, at the start of the token's turn
    value_targets: Tensor | None = None


Term = Callable[[Actions], Tensor]


@dataclass(frozen=True)
class Loss:
    per_token: Term
    idle: Callable[[Trajectory], bool] = lambda _: False
    """Whether an episode's loss and gradient are exactly 0, whatever the weights."""


def clipped_ratio(
    ratio_clip: float, kl_loss: float = 0.0, entropy_bonus: float = 0.0, value_loss: float = 0.0
) -> Loss:
    def surrogate(actions: Actions) -> Tensor:
        assert actions.advantages is not None
        ratio = _bounded_exp(actions.logprobs - actions.behaviour_logprobs)
        clipped = ratio.clamp(1 - ratio_clip, 1 + ratio_clip)
        return -torch.minimum(ratio * actions.advantages, clipped * actions.advantages)

    return _with_terms(surrogate, kl_loss, entropy_bonus, value_loss)


def likelihood_ratio(kl_loss: float = 0.0, entropy_bonus: float = 0.0) -> Loss:
    """Plain REINFORCE. Any correction for old episodes is in their weights."""

    def surrogate(actions: Actions) -> Tensor:
        assert actions.advantages is not None
        return -actions.logprobs * actions.advantages

    return _with_terms(surrogate, kl_loss, entropy_bonus, value_loss=0.0)


imitation = Loss(lambda actions: -actions.logprobs)


def _with_terms(surrogate: Term, kl_loss: float, entropy_bonus: float, value_loss: float) -> Loss:
    def per_token(actions: Actions) -> Tensor:
        loss = surrogate(actions)
        if kl_loss:
            assert actions.reference_logprobs is not None
            gap = actions.reference_logprobs - actions.logprobs
            loss = loss + kl_loss * (_bounded_exp(gap) - gap - 1)
        if entropy_bonus:
            assert actions.entropy is not None
            loss = loss - entropy_bonus * actions.entropy
        if value_loss:
            assert actions.values is not None and actions.value_targets is not None
            # Huber's loss, or a reward of −100 would drown the policy's gradient in the shared layers.
            error = torch.nn.functional.huber_loss(actions.values, actions.value_targets, reduction="none")
            loss = loss + value_loss * error
        return loss

    def idle(episode: Trajectory) -> bool:
        assert episode.advantages is not None
        return not (kl_loss or entropy_bonus or value_loss or episode.advantages.any())

    return Loss(per_token, idle=idle)


def _bounded_exp(log_ratio: Tensor) -> Tensor:
    return log_ratio.clamp(max=LARGEST_LOG_RATIO).exp()
