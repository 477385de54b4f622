"""The engine for any number of ranks: DeepSpeed's ZeRO.

Stage 1 splits the float32 weights and Adam's moments among the ranks. Stage 2 splits the gradients too, and
stage 3 also the weights that the forward pass uses. Checkpoints hold whole tensors, whatever the stage.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed import utils as zero_access
from torch import Tensor, nn

from freshper.config.spec import RunSpec
from freshper.learner.engine import MOMENTS, ParameterState, adamw, set_learning_rate
from freshper.policy.network import ForwardInputs, Policy, Prediction

BUCKET_SIZE = 200_000_000  # the numbers that ranks exchange at once


class DeepSpeedEngine:
    def __init__(self, policy: Policy, spec: RunSpec) -> None:
        # This optional CPU extension would take minutes to compile.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        self.policy = policy
        self.is_zero3 = spec.zero_stage == 3
        trained = [parameter for parameter in policy.parameters() if parameter.requires_grad]
        self.optimizer = adamw(trained)
        self.engine, *_ = deepspeed.initialize(
            model=policy, optimizer=self.optimizer, config=_config(spec, trained)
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
        if norm < 0 or not self.engine.was_step_applied():  # DeepSpeed reports a NaN as -1
            return math.nan
        return norm

    def weights(self, parameters: Sequence[nn.Parameter]) -> Iterator[Tensor]:
        if not self.is_zero3:
            yield from (parameter.detach() for parameter in parameters)
            return
        # A pass without gradients leaves prefetched parameters in flight, and those cannot be gathered.
        self.engine.optimizer.empty_partition_cache()
        for bucket in _buckets(parameters):
            with deepspeed.zero.GatheredParameters(bucket):
                gathered = [parameter.detach().clone() for parameter in bucket]
            yield from gathered

    def assign(self, parameters: Sequence[Any], weights: Sequence[Tensor]) -> None:
        if self.is_zero3:
            self.engine.optimizer.empty_partition_cache()  # or small parameters would stay whole, and stale
        for parameter, weight in zip(parameters, weights, strict=True):
            if self.is_zero3:
                parameter.ds_tensor.data.copy_(self._own_shard(parameter, weight))
            else:
                parameter.data.copy_(weight)

    def move_towards(self, parameters: Sequence[Any], weights: Sequence[Tensor], share: float) -> None:
        # The float32 weights move, since bfloat16 would round away what small steps have added up to.
        if self.is_zero3:
            self.engine.optimizer.empty_partition_cache()  # or small parameters would stay whole, and stale
        for parameter, weight in zip(parameters, weights, strict=True):
            if self.is_zero3:
                shard = zero_access.safe_get_local_fp32_param(parameter).detach()
                shard = shard.lerp(self._own_shard(parameter, weight).to(shard), share)
                parameter.ds_tensor.data.copy_(shard)
                zero_access.safe_set_local_fp32_param(parameter, shard)
            else:
                whole = zero_access.safe_get_full_fp32_param(parameter).detach()
                whole = whole.lerp(weight.to(whole), share)
                parameter.data.copy_(whole)
                zero_access.safe_set_full_fp32_param(parameter, whole)

    def state(self, parameter: nn.Parameter, rank: int = 0) -> ParameterState:
        # DeepSpeed's own getters would send everything to every rank.
        assemble = self._gather_shards if self.is_zero3 else self._sum_fragments
        state = {"weight": assemble(parameter, None, rank)}
        for moment in MOMENTS:
            state[moment] = assemble(parameter, moment, rank)
        return {name: tensor for name, tensor in state.items() if tensor is not None}

    def _gather_shards(self, parameter: Any, moment: str | None, rank: int) -> Tensor | None:
        """Return a weight or a moment on `rank`. Under ZeRO-3, every rank holds an equal shard of it."""
        if moment is None:
            shard = zero_access.safe_get_local_fp32_param(parameter).detach()
        else:
            shard = zero_access.safe_get_local_optimizer_state(parameter, moment)
        if rank != self.engine.global_rank:
            dist.gather(shard, None, rank)
            return None
        shards = shard.new_empty(self.engine.world_size, len(shard))
        dist.gather(shard, list(shards), rank)
        return shards.flatten()[: parameter.ds_numel].view(parameter.ds_shape)

    def _sum_fragments(self, parameter: Any, moment: str | None, rank: int) -> Tensor | None:
        """Return a weight or a moment on `rank`. Under ZeRO-1 and 2, a rank holds one fragment, or none."""
        whole = torch.zeros_like(parameter, dtype=torch.float32)
        fragment = parameter._hp_mapping
        if fragment is not None:
            address = fragment.lp_fragment_address
            own_part = whole.view(-1).narrow(0, address.start, address.numel)
            own_part.copy_(fragment.get_hp_fragment(moment).detach())
        dist.reduce(whole, rank)
        return whole if rank == self.engine.global_rank else None

    def restore(self, states: Iterator[tuple[nn.Parameter, ParameterState]], updates: int) -> None:
        # The states are mapped files, so a rank reads only what it holds, and sends nothing.
        if self.is_zero3:
            self.engine.optimizer.empty_partition_cache()  # or small parameters would stay whole, and stale
        for parameter, state in states:
            if self.is_zero3:
                self._restore_shard(parameter, state)
            else:
                parameter.data.copy_(state["weight"])
                zero_access.safe_set_full_fp32_param(parameter, state["weight"])
                for moment in MOMENTS:
                    zero_access.safe_set_full_optimizer_state(parameter, state[moment], moment)
        for adam_state in self.optimizer.state.values():
            adam_state["step"].fill_(updates)

    def _restore_shard(self, parameter: Any, state: ParameterState) -> None:
        shards = {name: self._own_shard(parameter, whole) for name, whole in state.items()}
        parameter.ds_tensor.data.copy_(shards["weight"])
        zero_access.safe_set_local_fp32_param(parameter, shards["weight"])
        for moment in MOMENTS:
            zero_access.safe_set_local_optimizer_state(parameter, shards[moment], moment)

    def _own_shard(self, parameter: Any, whole: Tensor) -> Tensor:
        # ZeRO-3 pads what the ranks cannot split evenly, which its setters of whole tensors forget.
        size = parameter.ds_tensor.numel()
        start = size * self.engine.global_rank
        shard = whole.flatten()[start : start + size]
        return nn.functional.pad(shard, (0, size - len(shard)))


def _buckets(parameters: Sequence[Any]) -> Iterator[list[nn.Parameter]]:
    bucket, size = [], 0
    for parameter in parameters:
        bucket.append(parameter)
        size += parameter.ds_numel
        if size >= BUCKET_SIZE:
            yield bucket
            bucket, size = [], 0
    if bucket:
        yield bucket


def _config(spec: RunSpec, trained: Sequence[nn.Parameter]) -> dict[str, Any]:
    size = sum(parameter.numel() for parameter in trained)
    bucket = min(BUCKET_SIZE, size + size % 2)  # DeepSpeed wants it even; a value head makes it odd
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
