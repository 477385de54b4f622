"""ZeRO 1, 2 or 3 over any number of ranks."""

from collections.abc import Iterator, Sequence
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed import utils as zero_access
from torch import Tensor, nn

from freshper.config.spec import RunSpec
from freshper.learner.engine import MOMENTS, adamw, set_learning_rate
from freshper.policy.network import ForwardInputs, Policy, Prediction

NUMBERS_IN_A_BUCKET = 200_000_000


class DeepSpeedEngine:
    def __init__(self, policy: Policy, spec: RunSpec) -> None:
        # An optional CPU extension that takes minutes to compile.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        self.policy = policy
        self.splits_weights = spec.zero_stage == 3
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

    def weights(self, parameters: Sequence[nn.Parameter]) -> Iterator[Tensor]:
        if not self.splits_weights:
            yield from (parameter.detach() for parameter in parameters)
            return
        # A pass without gradients leaves prefetched parameters in flight, and those cannot be gathered.
        self.engine.optimizer.empty_partition_cache()
        for bucket in _buckets(parameters):
            with deepspeed.zero.GatheredParameters(bucket):
                gathered = [parameter.detach().clone() for parameter in bucket]
            yield from gathered

    def state(self, parameter: nn.Parameter, rank: int = 0) -> dict[str, Tensor]:
        """DeepSpeed's own getters would send everything to every rank."""
        collect = self._gathered_on if self.splits_weights else self._summed_on
        state = {"weight": collect(rank, parameter, None)}
        state |= {moment: collect(rank, parameter, moment) for moment in MOMENTS}
        return {name: whole for name, whole in state.items() if whole is not None}

    def _gathered_on(self, rank: int, parameter: Any, moment: str | None) -> Tensor | None:
        """Under ZeRO-3, every rank holds an equal part of every parameter."""
        if moment is None:
            part = zero_access.safe_get_local_fp32_param(parameter).detach()
        else:
            part = zero_access.safe_get_local_optimizer_state(parameter, moment)
        if rank != self.engine.global_rank:
            dist.gather(part, None, rank)
            return None
        parts = part.new_empty(self.engine.world_size, len(part))
        dist.gather(part, list(parts), rank)
        return parts.flatten()[: parameter.ds_numel].view(parameter.ds_shape)

    def _summed_on(self, rank: int, parameter: Any, moment: str | None) -> Tensor | None:
        """Under ZeRO-1 and 2, a rank holds one stretch of a parameter, or none."""
        whole = torch.zeros_like(parameter, dtype=torch.float32)
        if (held := parameter._hp_mapping) is not None:
            stretch = whole.view(-1).narrow(0, held.lp_fragment_address.start, held.lp_fragment_address.numel)
            stretch.copy_(held.get_hp_fragment(moment).detach())
        dist.reduce(whole, rank)
        return whole if rank == self.engine.global_rank else None

    def restore(self, states: Iterator[tuple[nn.Parameter, dict[str, Tensor]]], updates: int) -> None:
        """The states are mapped files, so a rank reads only what it holds, and sends nothing."""
        if self.splits_weights:
            self.engine.optimizer.empty_partition_cache()  # or small parameters would stay whole, and stale
        for parameter, state in states:
            if self.splits_weights:
                self._restore_part(parameter, state)
            else:
                parameter.data.copy_(state["weight"])
                zero_access.safe_set_full_fp32_param(parameter, state["weight"])
                for moment in MOMENTS:
                    zero_access.safe_set_full_optimizer_state(parameter, state[moment], moment)
        for adam in self.optimizer.state.values():
            adam["step"].fill_(updates)

    def _restore_part(self, parameter: Any, state: dict[str, Tensor]) -> None:
        """ZeRO-3 pads what the ranks cannot split evenly, which its setters of whole tensors forget."""
        size, parts = parameter.ds_tensor.numel(), {}
        for name, whole in state.items():
            part = whole.flatten()[size * self.engine.global_rank :][:size]
            parts[name] = nn.functional.pad(part, (0, size - len(part)))
        parameter.ds_tensor.data.copy_(parts["weight"])
        zero_access.safe_set_local_fp32_param(parameter, parts["weight"])
        for moment in MOMENTS:
            zero_access.safe_set_local_optimizer_state(parameter, parts[moment], moment)


def _buckets(parameters: Sequence[Any]) -> Iterator[list[nn.Parameter]]:
    bucket, size = [], 0
    for parameter in parameters:
        bucket.append(parameter)
        size += parameter.ds_numel
        if size >= NUMBERS_IN_A_BUCKET:
            yield bucket
            bucket, size = [], 0
    if bucket:
        yield bucket


def _config(spec: RunSpec, policy: Policy) -> dict[str, Any]:
    size = sum(parameter.numel() for parameter in policy.parameters())
    bucket = min(NUMBERS_IN_A_BUCKET, size + size % 2)  # DeepSpeed wants it even; a value head makes it odd
    zero: dict[str, Any] = {
        "stage": spec.zero_stage,
        "reduce_bucket_size": bucket,
        "allgather_bucket_size": bucket,
    }
    if spec.zero_stage == 2:
        # Overlapping ends each backward pass with a wait for the device, so one rank goes without it.
        zero["overlap_comm"] = dist.get_world_size() > 1
    if spec.cpu_offload:
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": torch.cuda.is_available()}
    return {
        "zero_optimization": zero,
        "bf16": {"enabled": spec.dtype == "bfloat16"},
        "communication_data_type": "fp32" if dist.get_world_size() > 1 else None,
        "data_types": {"grad_accum_dtype": "fp32"},
        "gradient_clipping": spec.max_grad_norm,
        # The number of micro-batches differs from step to step, so `step` marks the boundary.
        "managed_gradient_accumulation": False,
        "train_micro_batch_size_per_gpu": 1,
        # DeepSpeed's own Adam would compile an extension first.
        "zero_force_ds_cpu_optimizer": False,
        "zero_allow_untested_optimizer": True,
    }
