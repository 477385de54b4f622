"""A Hugging Face folder of random weights, written at the speed of the disk and a shard at a time."""

import json
import math
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor

from freshper.mini.tokenizer import build_tokenizer, vision_token_ids
from freshper.preflight.node_check.models import Model

_LOGIT_SPREAD = 2.0
_BIAS_SPREAD = 0.02
_POOL = 4_194_301  # a prime, so that no two rows of a matrix start at the same number
_SHARD_BYTES = 1 << 30


def skeleton(model: Model) -> Any:
    """The network on the meta device, where it takes no memory."""
    tokenizer = build_tokenizer("", [])
    text = deepcopy(model.text) | {"rms_norm_eps": 1e-6, "bos_token_id": None}
    text["eos_token_id"] = tokenizer.eos_token_id
    with torch.device("meta"):
        if not model.vision:
            return transformers.Qwen2ForCausalLM(transformers.Qwen2Config(**text))
        config = transformers.Qwen2_5_VLConfig(
            text_config=text,
            vision_config=dict(model.vision),
            tie_word_embeddings=text["tie_word_embeddings"],
            **vision_token_ids(tokenizer),
        )
        return transformers.Qwen2_5_VLForConditionalGeneration(config)


def write_model(network: Any, folder: Path) -> None:
    """Its tokenizer makes one token of each letter."""
    build_tokenizer("", []).save_pretrained(folder)
    if hasattr(network.config, "vision_config"):
        transformers.Qwen2VLImageProcessorPil().save_pretrained(folder)
    network.config.update({"architectures": [type(network).__name__], "dtype": "bfloat16"})
    network.config.save_pretrained(folder)
    files: dict[str, str] = {}
    for number, shard in enumerate(_shards(_random_weights(network))):
        file = f"model-{number:05}.safetensors"
        save_file(shard, folder / file, {"format": "pt"})
        files |= dict.fromkeys(shard, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))


def _random_weights(network: Any) -> Iterator[tuple[str, Tensor]]:
    """Each layer keeps its input's variance. With flat logits, any two models would agree."""
    generator = torch.Generator().manual_seed(0)
    pool = torch.randn(_POOL, generator=generator)  # drawing every weight anew would take minutes
    final_norm = network.get_decoder().norm.weight
    for name, parameter in network.named_parameters():
        if parameter.ndim == 1 and not name.endswith("bias"):
            gain = _LOGIT_SPREAD if parameter is final_norm else 1.0
            yield name, torch.full(parameter.shape, gain, dtype=torch.bfloat16)
            continue
        size = parameter.numel()
        spread = _BIAS_SPREAD if parameter.ndim == 1 else parameter[0].numel() ** -0.5
        stretch = pool.roll(int(torch.randint(_POOL, (), generator=generator)))[:size]
        repeated = (stretch * spread).bfloat16().repeat(math.ceil(size / _POOL))
        yield name, repeated.resize_(parameter.shape)


def _shards(weights: Iterator[tuple[str, Tensor]]) -> Iterator[dict[str, Tensor]]:
    shard: dict[str, Tensor] = {}
    for name, weight in weights:
        if sum(held.nbytes for held in shard.values()) > _SHARD_BYTES:
            yield shard
            shard.clear()
        shard[name] = weight
    yield shard
