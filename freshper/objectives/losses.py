"""Losses for each sampled token. This module imports no torch, so that a study is planned without it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from freshper.errors import UserError
from freshper.plugins import Part
from freshper.trajectory import LARGEST_LOG_RATIO, Trajectory

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class TokenBatch:
    """The sampled tokens of some whole episodes, end to end. Every tensor has one value for each token."""

    episodes: Sequence[Trajectory]
    logprobs: "Tensor"
    """The log-probs under the present policy. These and `entropy` have gradients."""
    entropy: "Tensor"
    values: "Tensor | None" = None
    """The critic's values, at the start of the token's turn."""
    proximal: "Tensor | None" = None

    @cached_property
    def behaviour_logprobs(self) -> "Tensor":
        """The log-probs under the policy that played the episode."""
        return self.stored("logprobs")

    @property
    def proximal_logprobs(self) -> "Tensor":
        """The log-probs under the learner as it was before this iteration's first update."""
        if self.proximal is None:
            raise UserError("loss: a loss that reads proximal_logprobs must set `needs_proximal = True`.")
        return self.proximal

    @cached_property
    def advantages(self) -> "Tensor":
        return self.stored("advantages")

    @cached_property
    def ratio(self) -> "Tensor":
        """Each token's probability now, divided by that with which it was sampled."""
        return bounded_exp(self.logprobs - self.behaviour_logprobs)

    @cached_property
    def lengths(self) -> list[int]:
        """The number of sampled tokens in each episode."""
        return [len(episode.logprobs) for episode in self.episodes]

    def episode_mean(self, values: "Tensor") -> "Tensor":
        """Return, for each token, the mean of `values` over its episode."""
        import torch

        return torch.cat([part.mean().expand(len(part)) for part in values.split(self.lengths)])

    def repeat(self, per_episode: Sequence[float] | np.ndarray) -> "Tensor":
        """Return, for each token, its episode's entry in `per_episode`."""
        return self._tensor(np.repeat(np.asarray(per_episode, np.float32), self.lengths))

    def stored(self, name: str) -> "Tensor":
        """Return a field that the episodes have for each sampled token, such as `reference_logprobs`."""
        parts = [getattr(episode, name) for episode in self.episodes]
        if any(part is None for part in parts):
            raise UserError(f"loss: it reads {name}, which an episode of this update does not have.")
        return self._tensor(np.concatenate(parts, dtype=np.float32))

    def _tensor(self, values: np.ndarray) -> "Tensor":
        from freshper.devices import to_device

        return to_device(values, self.logprobs.device).to(self.logprobs.dtype)


class Loss(Part, ABC):
    """The policy's loss. Name a subclass in the key `loss`, or pass an instance to `Trainer.update`.

    The trainer adds the KL, entropy and critic terms, applies the episodes' weights, and takes the mean
    over the whole batch's tokens, however it is cut across micro-batches and ranks.

    >>> class Unclipped(Loss):
    ...     def per_token(self, tokens):
    ...         return -tokens.ratio * tokens.advantages, {"ratio": tokens.ratio}
    """

    needs_proximal: bool = False
    """Whether the loss reads `proximal_logprobs`. The learner then keeps a second copy of the weights."""
    zero_without_advantage: bool = False
    """Whether an episode whose advantages are all 0 has no loss and no gradient, and so can be skipped."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "per_token" in vars(cls) and "zero_without_advantage" not in vars(cls):
            cls.zero_without_advantage = False  # what held for the parent's formula may not hold for this

    @abstractmethod
    def per_token(self, tokens: TokenBatch) -> "Tensor | tuple[Tensor, Mapping[str, Tensor]]":
        """Return each token's loss, alone or with named per-token values that are logged as `loss_NAME`."""

    def with_metrics(self, tokens: TokenBatch) -> "tuple[Tensor, Mapping[str, Tensor]]":
        """Return what `per_token` returns, always as a pair."""
        returned = self.per_token(tokens)
        return returned if isinstance(returned, tuple) else (returned, {})

    def after_update(self, metrics: Mapping[str, float]) -> None:
        """Change the loss's state, if it has any, given the means of what `per_token` logged."""


class Reinforce(Loss):
    """The plain policy gradient. Any correction for old episodes must be in their weights."""

    zero_without_advantage = True

    def per_token(self, tokens: TokenBatch) -> "Tensor":
        return -tokens.logprobs * tokens.advantages


class Imitation(Loss):
    """The negative log-likelihood, with which the warm start imitates demonstrations."""

    def per_token(self, tokens: TokenBatch) -> "Tensor":
        return -tokens.logprobs


def bounded_exp(log_ratio: "Tensor") -> "Tensor":
    return log_ratio.clamp(max=LARGEST_LOG_RATIO).exp()
