"""What the learner asks of a training engine."""

from collections.abc import Iterable, Iterator
from typing import Protocol

import torch
from torch import Tensor, nn

from freshper.policy.network import ForwardInputs, Policy, Prediction

MOMENTS = ("exp_avg", "exp_avg_sq")


class Engine(Protocol):
    policy: Policy

    def forward(self, inputs: ForwardInputs, temperature: float) -> Prediction: ...

    def backward(self, loss: Tensor) -> None:
        """Gradients add up over calls and over ranks."""

    def step(self, learning_rate: float) -> float:
        """Apply and clear the gradient. Returns its norm before clipping."""

    def weight(self, parameter: nn.Parameter) -> Tensor:
        """The whole parameter as the forward pass uses it. Every rank must call this."""

    def state(self, parameter: nn.Parameter) -> dict[str, Tensor]:
        """The whole float32 `weight` and Adam's `MOMENTS`. Every rank must call this."""

    def restore(self, states: Iterator[tuple[nn.Parameter, dict[str, Tensor]]], updates: int) -> None:
        """Overwrite the state of an engine that has taken at least one step."""


def adamw(parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
    return torch.optim.AdamW(parameters, lr=0.0, betas=(0.9, 0.999), weight_decay=0.0, fused=True)


def set_learning_rate(optimizer: torch.optim.Optimizer, learning_rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = learning_rate
