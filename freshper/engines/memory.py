"""What a run holds on each GPU, worked out from its spec and its model's shape, without importing torch.

The trainer sizes its micro-batches by this estimate, and `fitting` judges by it whether a run fits.
"""

import gc
from bisect import bisect_right
from typing import TYPE_CHECKING, NamedTuple

from freshper.config.spec import RunSpec
from freshper.engines.shapes import Shape

if TYPE_CHECKING:
    from freshper.policy.source import ModelSource
    from freshper.ranks import Ranks

GB = 2**30  # as cards are sold, and as kv_cache_gb counts
HEAD_CHUNK_TOKENS = 4096
FEWEST_TOKENS = 1024  # in a micro-batch of `auto`
_ZERO_BUCKET = 2e8  # the gradients that DeepSpeed reduces at once
_ZERO3_GROUP = 1e9  # the parameters that ZeRO-3 keeps gathered, and that it steps at once
_CUDA_BYTES = 1e9  # an allowance for a process's context and kernels
_SAMPLERS_WORKING_BYTES = 2e9  # an allowance for its CUDA graphs and activations
_USABLE = 0.85  # the rest is for fragmentation, NCCL, and the error of the estimate
_MICRO_BATCH_SIZES = range(FEWEST_TOKENS, 65_537, 1024)
_TOKENS_ON_A_CPU = 4096
_TOKENS_WORTH_A_SLEEP = 16_384  # smaller micro-batches lose more time than sleeping and waking take

Bytes = dict[str, float]
"""The bytes that each part of a run holds."""
Phases = dict[str, Bytes]
"""What the fullest GPU holds in each phase of an iteration."""


class Gpus(NamedTuple):
    """The cards of one run."""

    gigabytes: float
    """The memory of each."""
    ranks: int = 1
    """How many of them train."""
    samplers_apart: bool = False
    """Whether the run's sampler processes have further cards, and so leave the learner's alone."""


def estimate(
    spec: RunSpec, shape: Shape, gpus: Gpus, tokens: int, sampler_sleeps: bool = True, longest: int = 0
) -> Phases:
    """Return what a GPU holds with micro-batches of `tokens`, or with the `longest` episode by itself.

    In a vision model, every token of a micro-batch is taken to belong to a picture.
    """
    held, gradients = _learner_state(spec, shape, gpus.ranks)
    weights = shape.parameters * _item_size(spec)
    sampler = {"sampler": _SAMPLERS_WORKING_BYTES, "cache": cache_bytes(spec, shape)}
    own_weights = 0 if _shares_weights(spec) else weights
    sampler["sampler"] += own_weights

    if spec.samplers and gpus.samplers_apart:
        sampling = sampler | {"CUDA": _CUDA_BYTES}
    elif spec.samplers:  # these never sleep
        held |= {part: spec.samplers * size for part, size in sampler.items()}
        sampling = held
    else:
        sampling = held | sampler
        if not sampler_sleeps:
            held = sampling
        elif spec.sampler == "transformers":  # vLLM drops its weights too
            held |= {"sampler": own_weights}

    pictures = tokens * tower_bytes_per_token(spec, shape)
    tokens = max(tokens, longest)
    activations = {"activations": tokens * bytes_per_token(spec, shape) + pictures}
    logits = min(tokens, HEAD_CHUNK_TOKENS) * shape.vocabulary
    logits *= 2 * _item_size(spec) if spec.fast_kernels else 18  # uncompiled, it makes four float32 copies
    head_gradient = 0 if spec.lora_rank else shape.vocabulary * shape.width * (4 + 2 * _item_size(spec))
    backward = {"gradients": gradients.backward, "head": logits + head_gradient}
    phases = {
        "sampling": sampling,
        "backward pass": held | backward | activations,
        "optimizer step": held | {"gradients": gradients.step},
    }
    if spec.needs_reference and spec.offload_reference and not spec.lora_rank:
        phases["reference pass"] = held | {"copies": held["copies"] + weights, "head": logits}
    if spec.learner == "deepspeed" and spec.zero_stage == 3 and gpus.ranks > 1:
        # Each rank loads the whole model before ZeRO splits it.
        phases["start"] = {"weights": weights, "CUDA": _CUDA_BYTES} | ({} if spec.samplers else sampler)
    return phases


def peak(phases: Phases) -> float:
    return max(sum(parts.values()) for parts in phases.values())


class _Gradients(NamedTuple):
    """The bytes of the gradients, with the buffers that come and go with them."""

    backward: float
    step: float


def _learner_state(spec: RunSpec, shape: Shape, ranks: int) -> tuple[Bytes, _Gradients]:
    """Return what a rank's learner holds all the time, and its gradients during an update."""
    item_size, trained = _item_size(spec), trained_parameters(spec, shape)
    frozen = shape.parameters if spec.lora_rank else 0
    share = trained / ranks
    kept_gradients = 0.0
    if spec.learner == "torch":
        weights, optimizer = frozen * item_size + 4.0 * trained, 8.0 * trained
        autocast_copies = 2 * trained if spec.dtype == "bfloat16" else 0
        gradients = _Gradients(4 * trained + autocast_copies, 4 * trained)
    else:
        weights = (frozen + trained) * item_size
        optimizer = 0 if spec.cpu_offload else 12 * share  # float32 weights, and Adam's two moments
        # Several ranks fill one bucket while they reduce another in float32.
        buffers = min(trained, _ZERO_BUCKET) * (item_size if ranks == 1 else 2 * item_size + 4)
        if spec.zero_stage == 3:
            weights /= ranks
            if ranks > 1:
                buffers += min(shape.parameters, _ZERO3_GROUP) * item_size
            kept_gradients = 0 if spec.cpu_offload else 4 * share
            group_copy = min(kept_gradients, 4 * _ZERO3_GROUP)
            gradients = _Gradients(kept_gradients + buffers, kept_gradients + buffers + group_copy)
        elif spec.dtype == "float32":  # the optimizer gets a flat copy
            summed = 4 * (trained if spec.zero_stage == 1 else share)
            gradients = _Gradients(summed + buffers, summed + optimizer / 3)
        elif spec.zero_stage == 1:
            kept_gradients = 4 * trained
            gradients = _Gradients(6 * trained + buffers, 6 * trained)
        else:  # it sums on the GPU even with cpu_offload
            gradients = _Gradients(4 * share + buffers, 4 * share)

    held = {"weights": weights, "copies": _copies_bytes(spec, trained), "optimizer": optimizer}
    return held | {"gradients": kept_gradients, "CUDA": _CUDA_BYTES}, gradients


def _copies_bytes(spec: RunSpec, trained: int) -> float:
    """Return the bytes of the reference, proximal and lagged policies. LoRA copies only its adapter."""
    parts = spec.parts()
    per_parameter = 0
    if spec.needs_reference and not (spec.offload_reference or spec.lora_rank):
        per_parameter += _item_size(spec)
    if parts.loss.needs_proximal or parts.method.needs_proximal:
        per_parameter += _item_size(spec)
    if spec.lag:
        per_parameter += 4 if spec.learner == "torch" else _item_size(spec)
    return trained * per_parameter


def trained_parameters(spec: RunSpec, shape: Shape) -> int:
    return shape.adapter_parameters(spec.lora_rank, spec.lora_modules) if spec.lora_rank else shape.parameters


def bytes_per_token(spec: RunSpec, shape: Shape) -> float:
    """Estimate the decoder's activations for one token."""
    has_flash = spec.fast_kernels and spec.dtype == "bfloat16"
    is_zero3 = spec.learner == "deepspeed" and spec.zero_stage == 3  # whose layers are not compiled
    if has_flash and not is_zero3:
        layer = 6 * shape.width + 3 * shape.mlp_width + 2 * shape.key_width
    else:
        layer = 12 * shape.width + 4 * shape.mlp_width + 2 * shape.key_width
    if not has_flash:  # padding, and keys that are repeated for every head
        layer += 8 * shape.width
    return _kept(spec, shape.layers, shape.width, layer)


def tower_bytes_per_token(spec: RunSpec, shape: Shape) -> float:
    """Estimate the vision tower's activations for one token of a picture."""
    layers = 0 if spec.lora_rank else shape.tower_layers  # a frozen tower keeps nothing
    widths = 26 if shape.has_qwens_tower else 16  # Qwen's has a gated MLP, and norms in float32
    return shape.patches_per_token * _kept(spec, layers, shape.tower_width, widths * shape.tower_width)


def _kept(spec: RunSpec, layers: int, width: int, per_layer: int) -> int:
    """Return the bytes of the numbers that layers keep, with room for the gradients of one of them."""
    numbers = layers * width + 2 * per_layer if spec.gradient_checkpointing else (layers + 1) * per_layer
    return numbers * _item_size(spec)


def cache_bytes(spec: RunSpec, shape: Shape) -> float:
    if spec.sampler == "vllm":
        return spec.kv_cache_gb * GB
    episodes = min(spec.parallel_episodes, max(spec.batch_size, spec.eval_episodes))
    return 1.5 * episodes * episode_cache_bytes(spec, shape)  # it keeps room beyond the longest episode


def episode_cache_bytes(spec: RunSpec, shape: Shape) -> int:
    """Return the bytes of the keys and values of an episode that fills the context."""
    return spec.context * shape.layers * 2 * shape.key_width * _item_size(spec)


def _shares_weights(spec: RunSpec) -> bool:
    """Return whether the sampler plays with the learner's own model."""
    if (spec.learner, spec.sampler, spec.samplers) != ("torch", "transformers", 0):
        return False
    return bool(spec.lora_rank) or (spec.dtype == "float32" and not spec.lag)


def _item_size(spec: RunSpec) -> int:
    return 2 if spec.dtype == "bfloat16" else 4


class MemoryPlan(NamedTuple):
    micro_batch_tokens: int
    sampler_sleeps: bool
    """Whether the sampler gives its memory back while the learner works."""


def plan_memory(spec: RunSpec, source: "ModelSource", ranks: "Ranks") -> MemoryPlan:
    """Plan for the GPU with the least free memory. Every rank must call this before it builds engines."""
    import torch

    from freshper.policy.kernels import choose_kernels

    if not torch.cuda.is_available():
        asked = spec.micro_batch_tokens
        return MemoryPlan(_TOKENS_ON_A_CPU if asked == "auto" else asked, sampler_sleeps=True)
    gc.collect()  # a warm start may have left its engines behind
    torch.cuda.empty_cache()
    free = min(ranks.gather([torch.cuda.mem_get_info()[0]]))
    shape = Shape(source.config)
    shape.parameters = source.count_parameters()  # which is right for any architecture
    spec = spec.model_copy(update={"fast_kernels": choose_kernels(spec, source.config).compiled_head})
    return fit(spec, shape, Gpus(free / GB, ranks.size, torch.cuda.device_count() > spec.samplers))


def fit(spec: RunSpec, shape: Shape, gpus: Gpus) -> MemoryPlan:
    """Return the size of a micro-batch, and whether the sampler must sleep to make room for it."""
    room = _USABLE * gpus.gigabytes * GB

    def update_bytes(tokens: int, sleeps: bool) -> float:
        phases = estimate(spec, shape, gpus, tokens, sleeps)
        return peak({name: parts for name, parts in phases.items() if name not in ("start", "sampling")})

    asked = spec.micro_batch_tokens
    wanted = max(_TOKENS_WORTH_A_SLEEP if asked == "auto" else asked, spec.context)  # an episode is never cut
    sleeps = not spec.samplers and update_bytes(wanted, sleeps=False) > room
    if asked != "auto":
        return MemoryPlan(asked, sleeps)
    fitting = bisect_right(_MICRO_BATCH_SIZES, room, key=lambda tokens: update_bytes(tokens, sleeps))
    return MemoryPlan(_MICRO_BATCH_SIZES[max(0, fitting - 1)], sleeps)
