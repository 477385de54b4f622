"""What an update minimises: a loss, and the terms that a run adds to any loss."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from freshper.errors import UserError
from freshper.objectives.losses import Imitation, Loss, TokenBatch, bounded_exp
from freshper.trajectory import Trajectory


@dataclass(frozen=True)
class Objective:
    loss: Loss
    kl_loss: float = 0.0
    entropy_bonus: float = 0.0
    value_loss: float = 0.0

    def per_token(self, tokens: TokenBatch) -> tuple[Tensor, Mapping[str, Tensor]]:
        loss, metrics = self.loss.with_metrics(tokens)
        for name, values in {"the loss": loss, **metrics}.items():
            if not isinstance(values, Tensor) or values.shape != tokens.logprobs.shape:
                raise UserError(
                    f"{type(self.loss).__name__}.per_token: {name} must be a tensor with one value for each "
                    "token, shaped like tokens.logprobs. The trainer takes the mean itself."
                )
        if self.kl_loss:
            gap = tokens.stored("reference_logprobs") - tokens.logprobs
            loss = loss + self.kl_loss * (bounded_exp(gap) - gap - 1)
        if self.entropy_bonus:
            loss = loss - self.entropy_bonus * tokens.entropy
        if self.value_loss:
            assert tokens.values is not None
            # Huber's loss, or a reward of −100 would drown the policy's gradient in the shared layers.
            error = torch.nn.functional.huber_loss(
                tokens.values, tokens.stored("value_targets"), reduction="none"
            )
            loss = loss + self.value_loss * error
        return loss, metrics

    def is_idle(self, episode: Trajectory) -> bool:
        """Whether its loss and gradient are exactly 0, whatever the weights."""
        if not self.loss.zero_without_advantage or self.kl_loss or self.entropy_bonus or self.value_loss:
            return False
        return episode.advantages is not None and not episode.advantages.any()


IMITATION = Objective(Imitation())
