"""One process, float32 weights, and bfloat16 by autocast."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from freshper.config.spec import RunSpec
from freshper.learner.engine import MOMENTS, adamw, set_learning_rate
from freshper.policy.network import ForwardInputs, Policy, Prediction, default_device


class TorchEngine:
    def __init__(self, policy: Policy, spec: RunSpec) -> None:
        self.policy, self.spec = policy.to(default_device()), spec
        self.optimizer = adamw(policy.parameters())

    def forward(self, inputs: ForwardInputs, temperature: float) -> Prediction:
        with torch.autocast(self.policy.device.type, torch.bfloat16, enabled=self.spec.dtype == "bfloat16"):
            return self.policy(inputs, temperature)

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    def step(self, learning_rate: float) -> float:
        for parameter in self.policy.parameters():
            # As under ZeRO, a part that a batch did not use still takes Adam's step.
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        norm = nn.utils.clip_grad_norm_(self.policy.parameters(), self.spec.max_grad_norm, foreach=True)
        set_learning_rate(self.optimizer, learning_rate)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return float(norm)

    def weights(self, parameters: Sequence[nn.Parameter]) -> Iterator[Tensor]:
        return (parameter.detach() for parameter in parameters)

    def state(self, parameter: nn.Parameter, rank: int = 0) -> dict[str, Tensor]:
        return {"weight": parameter.detach()} | {
            name: self.optimizer.state[parameter][name] for name in MOMENTS
        }

    def restore(self, states: Iterator[tuple[nn.Parameter, dict[str, Tensor]]], updates: int) -> None:
        for parameter, state in states:
            parameter.data.copy_(state["weight"])
            for name in MOMENTS:
                self.optimizer.state[parameter][name].copy_(state[name])
            self.optimizer.state[parameter]["step"].fill_(updates)
