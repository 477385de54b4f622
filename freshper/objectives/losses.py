"""Losses per sampled token. The learner sums them and divides by the whole batch's token count."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Actions:
    """One value per sampled token of a micro-batch."""

    logprobs: Tensor
    entropy: Tensor | None
    behaviour_logprobs: Tensor
    reference_logprobs: Tensor | None
    advantages: Tensor | None


@dataclass(frozen=True)
class Loss:
    per_token: Callable[[Actions], Tensor]
    needs_entropy: bool = False


def clipped_ratio(ratio_clip: float, kl_loss: float = 0.0, entropy_bonus: float = 0.0) -> Loss:
    def per_token(actions: Actions) -> Tensor:
        assert actions.advantages is not None
        ratio = _bounded_exp(actions.logprobs - actions.behaviour_logprobs)
        clipped = ratio.clamp(1 - ratio_clip, 1 + ratio_clip)
        loss = -torch.minimum(ratio * actions.advantages, clipped * actions.advantages)
        if kl_loss:
            assert actions.reference_logprobs is not None
            gap = actions.reference_logprobs - actions.logprobs
            loss = loss + kl_loss * (_bounded_exp(gap) - gap - 1)
        if entropy_bonus:
            assert actions.entropy is not None
            loss = loss - entropy_bonus * actions.entropy
        return loss

    return Loss(per_token, needs_entropy=entropy_bonus > 0)


imitation = Loss(lambda actions: -actions.logprobs)


def _bounded_exp(log_ratio: Tensor) -> Tensor:
    # A very stale token can overflow float32, and 0 × ∞ would poison the gradient.
    return log_ratio.clamp(max=20.0).exp()
