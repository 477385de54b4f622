"""What the learner asks of a training engine, and the plain engine for one process."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from freshper.config.spec import RunSpec
from freshper.devices import default_device
from freshper.policy.network import ForwardInputs, Policy, Prediction

MOMENTS = ("exp_avg", "exp_avg_sq")
ParameterState = dict[str, Tensor]
"""A parameter's state is its whole float32 `weight`, and Adam's two `MOMENTS`."""


class Engine(Protocol):
    policy: Policy
    optimizer: torch.optim.Optimizer

    def forward(self, inputs: ForwardInputs, temperature: float) -> Prediction: ...

    def backward(self, loss: Tensor) -> None:
        """Add the gradient of a loss. Gradients add up over calls and over ranks."""

    def step(self, learning_rate: float) -> float:
        """Clip, apply and clear the gradient, and return its norm before clipping."""

    def weights(self, parameters: Sequence[nn.Parameter]) -> Iterator[Tensor]:
        """Yield whole parameters, as the forward pass uses them. Every rank must take all of them."""

    def assign(self, parameters: Sequence[nn.Parameter], weights: Sequence[Tensor]) -> None:
        """Overwrite what the forward pass uses with whole weights. Every rank must give the same."""

    def move_towards(
        self, parameters: Sequence[nn.Parameter], weights: Sequence[Tensor], share: float
    ) -> None:
        """Move what is trained a share of the way to whole weights. Every rank must give the same."""

    def state(self, parameter: nn.Parameter, rank: int = 0) -> ParameterState:
        """Return a parameter's state on `rank`, and an empty one elsewhere. Every rank must call this."""

    def restore(self, states: Iterator[tuple[nn.Parameter, ParameterState]], updates: int) -> None:
        """Overwrite the state of an engine that has taken at least one step."""


class TorchEngine:
    """An engine for one process. What it trains is float32, and it computes in bfloat16 by autocast."""

    def __init__(self, policy: Policy, spec: RunSpec) -> None:
        self.policy = policy.to(default_device())
        self.spec = spec
        self.trained = [parameter for _, parameter in policy.stored_parameters()]
        for parameter in self.trained:
            if parameter.requires_grad:
                parameter.data = parameter.data.float()
        self.optimizer = adamw(self.trained)

    def forward(self, inputs: ForwardInputs, temperature: float) -> Prediction:
        with torch.autocast(self.policy.device.type, torch.bfloat16, enabled=self.spec.dtype == "bfloat16"):
            return self.policy(inputs, temperature)

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    def step(self, learning_rate: float) -> float:
        for parameter in self.trained:
            # As under ZeRO, a parameter that a batch did not use still takes Adam's step.
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        norm = nn.utils.clip_grad_norm_(self.trained, self.spec.max_grad_norm, foreach=True)
        set_learning_rate(self.optimizer, learning_rate)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return float(norm)

    def weights(self, parameters: Sequence[nn.Parameter]) -> Iterator[Tensor]:
        return (parameter.detach() for parameter in parameters)

    def assign(self, parameters: Sequence[nn.Parameter], weights: Sequence[Tensor]) -> None:
        for parameter, weight in zip(parameters, weights, strict=True):
            parameter.data.copy_(weight)

    def move_towards(
        self, parameters: Sequence[nn.Parameter], weights: Sequence[Tensor], share: float
    ) -> None:
        for parameter, weight in zip(parameters, weights, strict=True):
            parameter.data.lerp_(weight.to(parameter), share)

    def state(self, parameter: nn.Parameter, rank: int = 0) -> ParameterState:
        moments = {name: self.optimizer.state[parameter][name] for name in MOMENTS}
        return {"weight": parameter.detach(), **moments}

    def restore(self, states: Iterator[tuple[nn.Parameter, ParameterState]], updates: int) -> None:
        for parameter, state in states:
            parameter.data.copy_(state["weight"])
            for name in MOMENTS:
                self.optimizer.state[parameter][name].copy_(state[name])
            self.optimizer.state[parameter]["step"].fill_(updates)


def adamw(parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
    return torch.optim.AdamW(parameters, lr=0.0, betas=(0.9, 0.999), weight_decay=0.0, fused=True)


def set_learning_rate(optimizer: torch.optim.Optimizer, learning_rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = learning_rate
