"""What the learner asks of a training engine."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from freshper.policy.network import ForwardInputs, Policy, Prediction

MOMENTS = ("exp_avg", "exp_avg_sq")


class Engine(Protocol):
    policy: Policy
    optimizer: torch.optim.Optimizer

    def forward(self, inputs: ForwardInputs, temperature: float) -> Prediction: ...

    def backward(self, loss: Tensor) -> None:
        """Gradients add up over calls and over ranks."""

    def step(self, learning_rate: float) -> float:
        """Apply and clear the gradient. Returns its norm before clipping."""

    def weights(self, parameters: Sequence[nn.Parameter]) -> Iterator[Tensor]:
        """The whole parameters as the forward pass uses them. Every rank must drain this."""

    def state(self, parameter: nn.Parameter, rank: int = 0) -> dict[str, Tensor]:
        """The whole float32 `weight` and Adam's `MOMENTS`. Every rank calls this, and `rank` gets them."""

    def restore(self, states: Iterator[tuple[nn.Parameter, dict[str, Tensor]]], updates: int) -> None:
        """Overwrite the state of an engine that has taken at least one step."""


def adamw(parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
    return torch.optim.AdamW(parameters, lr=0.0, betas=(0.9, 0.999), weight_decay=0.0, fused=True)


def set_learning_rate(optimizer: torch.optim.Optimizer, learning_rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = learning_rate
