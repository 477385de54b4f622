"""How a run spends its GPU's memory: how large a micro-batch may be, and whether the sampler must sleep."""

import gc
from typing import Any, NamedTuple

import torch

from freshper.config.spec import RunSpec
from freshper.policy.head import tokens_at_once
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
    """Whether it gives its memory back while the learner works."""


def plan_memory(spec: RunSpec, source: ModelSource, ranks: Ranks) -> MemoryPlan:
    """Every rank must call this, before it builds its engines."""
    if not torch.cuda.is_available():
        asked = spec.micro_batch_tokens
        return MemoryPlan(_TOKENS_ON_A_CPU if asked == "auto" else asked, sampler_sleeps=True)
    gc.collect()  # a warm start may have left its engines behind
    torch.cuda.empty_cache()
    free = min(ranks.gather([torch.cuda.mem_get_info()[0]]))
    kernels = choose_kernels(spec, source.config)
    return fit(spec, source.config, source.count_parameters(), kernels, ranks.size, free)


def fit(spec: RunSpec, config: Any, parameters: int, kernels: Kernels, ranks: int, free: float) -> MemoryPlan:
    """The plan for a GPU with `free` bytes. `config` is the model's, from transformers."""
    room = _USABLE * free - learner_bytes(spec, config, parameters, kernels, ranks)
    per_token = bytes_per_token(spec, config, kernels)
    beside_the_sampler = (room - _sampler_bytes(spec, config, parameters)) / per_token
    wanted = _TOKENS_WORTH_A_SLEEP if spec.micro_batch_tokens == "auto" else spec.micro_batch_tokens
    # One episode may exceed the limit. A sampler's own process may share the card, and never sleeps.
    sleeps = beside_the_sampler < max(wanted, spec.context) and not spec.samplers
    if spec.micro_batch_tokens != "auto":
        return MemoryPlan(spec.micro_batch_tokens, sleeps)
    # Only vLLM gives up its weights.
    kept = 0 if spec.sampler == "vllm" else parameters * _number_bytes(spec)
    tokens = (room - kept) / per_token if sleeps else beside_the_sampler
    return MemoryPlan(min(max(int(tokens) // 1024 * 1024, _FEWEST_TOKENS), _MOST_TOKENS), sleeps)


def learner_bytes(spec: RunSpec, config: Any, parameters: int, kernels: Kernels, ranks: int) -> float:
    """The most that a rank's learner holds, apart from the activations of a micro-batch."""
    number, text = _number_bytes(spec), config.get_text_config()
    if spec.learner == "torch":
        per_parameter = 20.0  # weights, gradients and Adam's two moments, and autocast's copies
    else:
        # The float32 weights, Adam's moments and the optimizer's copy of the gradient are always split.
        per_parameter = 0 if spec.cpu_offload else 16 / ranks
        per_parameter += 4 if spec.zero_stage == 1 else 4 / ranks  # the accumulated gradient
        per_parameter += number / ranks if spec.zero_stage == 3 else number
    parts = spec.parts()
    copies = int(spec.needs_reference and not spec.offload_reference)
    copies += int(parts.loss.needs_proximal or parts.method.needs_proximal)
    per_parameter += copies * number + (4 if spec.lag else 0)
    logits = (
        tokens_at_once("cuda", text.vocab_size)
        * text.vocab_size
        * (2 * number if kernels.compiled_head else 18)
    )
    heads_gradient = text.vocab_size * text.hidden_size * (4 + 2 * number)
    gathered = (
        2 * min(parameters, 1e9) * number if spec.learner == "deepspeed" and spec.zero_stage == 3 else 0
    )
    return parameters * per_parameter + logits + heads_gradient + gathered


def bytes_per_token(spec: RunSpec, config: Any, kernels: Kernels) -> float:
    """What the backward pass keeps of one token. A vision model's may all be those of pictures."""
    text = config.get_text_config()
    keys_and_values = 2 * text.num_key_value_heads * head_size(text)
    if kernels.compiled_layers and kernels.flash_attention:
        layer = 6 * text.hidden_size + 3 * text.intermediate_size + keys_and_values
    else:
        layer = 12 * text.hidden_size + 4 * text.intermediate_size + keys_and_values
    if not kernels.flash_attention:  # padding, and keys that are repeated for every head
        layer += 8 * text.hidden_size
    numbers = _kept(spec, text.num_hidden_layers, text.hidden_size, layer)
    if tower := getattr(config, "vision_config", None):
        patches = getattr(config, "scale_factor", getattr(tower, "spatial_merge_size", 1)) ** 2
        depth = getattr(tower, "depth", None) or tower.num_hidden_layers
        width = getattr(tower, "embed_dim", tower.hidden_size)
        numbers += patches * _kept(spec, depth, width, 32 * width)
    return numbers * _number_bytes(spec)


def _kept(spec: RunSpec, layers: int, width: int, per_layer: int) -> int:
    """The backward pass also needs room for the gradients of the layer that it is in."""
    if spec.gradient_checkpointing:
        return layers * width + 2 * per_layer
    return (layers + 1) * per_layer


def _sampler_bytes(spec: RunSpec, config: Any, parameters: int) -> float:
    number, text = _number_bytes(spec), config.get_text_config()
    if spec.sampler == "vllm":
        cache = spec.kv_cache_gb * 2**30
    else:  # it keeps spare room beyond the longest episode
        per_token = 2 * text.num_hidden_layers * text.num_key_value_heads * head_size(text) * number
        cache = 1.5 * spec.parallel_episodes * spec.context * per_token
    return parameters * number + cache + _SAMPLERS_WORKING_BYTES


def _number_bytes(spec: RunSpec) -> int:
    return 2 if spec.dtype == "bfloat16" else 4
