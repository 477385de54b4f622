"""How a run spends its GPU's memory: how large a micro-batch may be, and whether the sampler must sleep."""

import gc
from typing import Any, NamedTuple

import torch

from freshper.config.spec import RunSpec
from freshper.policy.head import tokens_per_chunk
from freshper.policy.kernels import Kernels, choose_kernels, head_size
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks

_USABLE = 0.85  # the rest is for fragmentation, NCCL, and the error of these estimates
_FEWEST_TOKENS, _MOST_TOKENS = 1024, 65_536
_TOKENS_ON_A_CPU = 4096
_TOKENS_WORTH_A_SLEEP = 16_384  # smaller micro-batches lose more time than sleeping and waking take
_SAMPLERS_WORKING_BYTES = 2e9  # its CUDA graphs and activations


class MemoryPlan(NamedTuple):
    micro_batch_tokens: int
    sampler_sleeps: bool
    """Whether the sampler gives its memory back while the learner works."""


def plan_memory(spec: RunSpec, source: ModelSource, ranks: Ranks) -> MemoryPlan:
    """Plan for the GPU with the least free memory. Every rank must call this before it builds engines."""
    if not torch.cuda.is_available():
        asked = spec.micro_batch_tokens
        return MemoryPlan(_TOKENS_ON_A_CPU if asked == "auto" else asked, sampler_sleeps=True)
    gc.collect()  # a warm start may have left its engines behind
    torch.cuda.empty_cache()
    free = min(ranks.gather([torch.cuda.mem_get_info()[0]]))
    kernels = choose_kernels(spec, source.config)
    return fit(spec, source.config, source.count_parameters(), kernels, ranks.size, free)


def fit(spec: RunSpec, config: Any, parameters: int, kernels: Kernels, ranks: int, free: float) -> MemoryPlan:
    """Return the plan for a GPU with `free` bytes. `config` is the model's, from transformers."""
    room = _USABLE * free - learner_bytes(spec, config, parameters, kernels, ranks)
    per_token = bytes_per_token(spec, config, kernels)
    tokens_if_awake = (room - _sampler_bytes(spec, config, parameters)) / per_token
    wanted = _TOKENS_WORTH_A_SLEEP if spec.micro_batch_tokens == "auto" else spec.micro_batch_tokens
    # One episode may exceed the limit. A sampler's own process may share the card, and never sleeps.
    sleeps = tokens_if_awake < max(wanted, spec.context) and not spec.samplers
    if spec.micro_batch_tokens != "auto":
        return MemoryPlan(spec.micro_batch_tokens, sleeps)
    if not sleeps:
        tokens = tokens_if_awake
    elif spec.sampler == "vllm":
        tokens = room / per_token
    else:  # the transformers sampler keeps its weights while it sleeps
        tokens = (room - parameters * _item_size(spec)) / per_token
    return MemoryPlan(min(max(int(tokens) // 1024 * 1024, _FEWEST_TOKENS), _MOST_TOKENS), sleeps)


def learner_bytes(spec: RunSpec, config: Any, parameters: int, kernels: Kernels, ranks: int) -> float:
    """Estimate the most that a rank's learner holds, apart from the activations of a micro-batch."""
    item_size = _item_size(spec)
    if spec.learner == "torch":
        per_parameter = 20.0  # weights, gradients and Adam's two moments, and autocast's copies
    else:
        # The float32 weights, Adam's moments and the optimizer's copy of the gradient are always split.
        per_parameter = 0 if spec.cpu_offload else 16 / ranks
        per_parameter += 4 if spec.zero_stage == 1 else 4 / ranks  # the accumulated gradient
        per_parameter += item_size / ranks if spec.zero_stage == 3 else item_size
    parts = spec.parts()
    if spec.needs_reference and not spec.offload_reference:
        per_parameter += item_size
    if parts.loss.needs_proximal or parts.method.needs_proximal:
        per_parameter += item_size
    if spec.lag:  # the frozen learner
        per_parameter += 4
    total = parameters * per_parameter

    text = config.get_text_config()
    per_logit = 2 * item_size if kernels.compiled_head else 18
    total += tokens_per_chunk("cuda", text.vocab_size) * text.vocab_size * per_logit
    total += text.vocab_size * text.hidden_size * (4 + 2 * item_size)  # the head's gradient
    if spec.learner == "deepspeed" and spec.zero_stage == 3:  # the parameters that are gathered at one time
        total += 2 * min(parameters, 1e9) * item_size
    return total


def bytes_per_token(spec: RunSpec, config: Any, kernels: Kernels) -> float:
    """Estimate the activations of one token. For a vision model, assume that it belongs to a picture."""
    text = config.get_text_config()
    keys_and_values = 2 * text.num_key_value_heads * head_size(text)
    if kernels.compiled_layers and kernels.flash_attention:
        layer = 6 * text.hidden_size + 3 * text.intermediate_size + keys_and_values
    else:
        layer = 12 * text.hidden_size + 4 * text.intermediate_size + keys_and_values
    if not kernels.flash_attention:  # padding, and keys that are repeated for every head
        layer += 8 * text.hidden_size
    numbers = _activations(spec, text.num_hidden_layers, text.hidden_size, layer)
    tower = getattr(config, "vision_config", None)
    if tower:
        patches = getattr(config, "scale_factor", getattr(tower, "spatial_merge_size", 1)) ** 2
        depth = getattr(tower, "depth", None) or tower.num_hidden_layers
        width = getattr(tower, "embed_dim", tower.hidden_size)
        numbers += patches * _activations(spec, depth, width, 32 * width)
    return numbers * _item_size(spec)


def _activations(spec: RunSpec, layers: int, width: int, per_layer: int) -> int:
    """Count the numbers kept for a token, with room for the gradients of one layer in the backward pass."""
    if spec.gradient_checkpointing:
        return layers * width + 2 * per_layer
    return (layers + 1) * per_layer


def _sampler_bytes(spec: RunSpec, config: Any, parameters: int) -> float:
    item_size = _item_size(spec)
    text = config.get_text_config()
    if spec.sampler == "vllm":
        cache = spec.kv_cache_gb * 2**30
    else:  # it keeps spare room beyond the longest episode
        per_token = 2 * text.num_hidden_layers * text.num_key_value_heads * head_size(text) * item_size
        cache = 1.5 * spec.parallel_episodes * spec.context * per_token
    return parameters * item_size + cache + _SAMPLERS_WORKING_BYTES


def _item_size(spec: RunSpec) -> int:
    return 2 if spec.dtype == "bfloat16" else 4
