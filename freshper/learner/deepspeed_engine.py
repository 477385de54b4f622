"""ZeRO 1, 2 or 3 over any number of ranks."""

from collections.abc import Iterator
from typing import Any

import deepspeed
import torch
from deepspeed import utils as zero_access
from torch import Tensor, nn

from freshper.config.spec import RunSpec
from freshper.learner.engine import MOMENTS, adamw, set_learning_rate
from freshper.policy.network import ForwardInputs, Policy, Prediction


class DeepSpeedEngine:
    def __init__(self, policy: Policy, spec: RunSpec) -> None:
        # An optional CPU extension that takes minutes to compile.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        self.policy = policy
        policy.direct = None  # ZeRO gathers and reduces in the hooks of the modules
        self.optimizer = adamw(policy.parameters())
        self.engine, *_ = deepspeed.initialize(
            model=policy, optimizer=self.optimizer, config=_config(spec, policy)
        )

    def forward(self, inputs: ForwardInputs, temperature: float) -> Prediction:
        return self.engine(inputs, temperature, force_vision_forward=True)

    def backward(self, loss: Tensor) -> None:
        # DeepSpeed averages over ranks, and the loss already has the whole batch's denominator.
        self.engine.backward(loss * self.engine.world_size, scale_wrt_gas=False)

    def step(self, learning_rate: float) -> float:
        set_learning_rate(self.optimizer, learning_rate)
        self.engine.step()
        norm = float(self.engine.get_global_grad_norm())
        return norm if norm >= 0 and self.engine.was_step_applied() else float("nan")  # it reports NaN as -1

    def weight(self, parameter: nn.Parameter) -> Tensor:
        with deepspeed.zero.GatheredParameters([parameter]):
            return parameter.detach().clone()

    def state(self, parameter: nn.Parameter) -> dict[str, Tensor]:
        moments = {name: zero_access.safe_get_full_optimizer_state(parameter, name) for name in MOMENTS}
        return {"weight": zero_access.safe_get_full_fp32_param(parameter)} | moments

    def restore(self, states: Iterator[tuple[nn.Parameter, dict[str, Tensor]]], updates: int) -> None:
        set_weight, set_moment = (
            (zero_access.safe_set_local_fp32_param, zero_access.safe_set_local_optimizer_state)
            if self.engine.zero_optimization_stage() == 3
            else (zero_access.safe_set_full_fp32_param, zero_access.safe_set_full_optimizer_state)
        )
        for parameter, state in states:
            set_weight(parameter, self._held_part(state["weight"].to(parameter.device)))
            for name in MOMENTS:
                set_moment(parameter, self._held_part(state[name].to(parameter.device)), name)
            with deepspeed.zero.GatheredParameters([parameter], modifier_rank=0):
                parameter.data.copy_(state["weight"])
        for adam in self.optimizer.state.values():
            adam["step"].fill_(updates)

    def _held_part(self, whole: Tensor) -> Tensor:
        """ZeRO-3 pads what the ranks cannot split evenly, which its setters of whole tensors forget."""
        if self.engine.zero_optimization_stage() != 3:
            return whole
        ranks = self.engine.world_size
        padded = nn.functional.pad(whole.flatten(), (0, -whole.numel() % ranks))
        return padded.view(ranks, -1)[self.engine.global_rank]


def _config(spec: RunSpec, policy: Policy) -> dict[str, Any]:
    size = sum(parameter.numel() for parameter in policy.parameters())
    bucket = min(200_000_000, size + size % 2)  # DeepSpeed wants it even, and a value head makes it odd
    zero: dict[str, Any] = {
        "stage": spec.zero_stage,
        "reduce_bucket_size": bucket,
        "allgather_bucket_size": bucket,
    }
    if spec.cpu_offload:
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": torch.cuda.is_available()}
    return {
        "zero_optimization": zero,
        "bf16": {"enabled": spec.dtype == "bfloat16"},
        "data_types": {"grad_accum_dtype": "fp32"},
        "gradient_clipping": spec.max_grad_norm,
        # The number of micro-batches differs from step to step, so `step` marks the boundary.
        "managed_gradient_accumulation": False,
        "train_micro_batch_size_per_gpu": 1,
        # DeepSpeed's own Adam would compile an extension first.
        "zero_force_ds_cpu_optimizer": False,
        "zero_allow_untested_optimizer": True,
    }
