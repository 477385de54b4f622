"""The paper's three models with random weights, which need no download."""

import json
import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor

from freshper.mini.model import build_tokenizer, vision_token_ids

_ROPE = {"rope_type": "default", "rope_theta": 1e6}
_LOGIT_STD = 2.0
_BIAS_STD = 0.02
_POOL_SIZE = 4_194_301  # a prime, so that no two rows of a matrix start at the same number
_SHARD_BYTES = 1 << 30


@dataclass(frozen=True)
class ModelShape:
    hub_name: str
    setting: str
    """The setting that asks the most of this model."""
    text: dict[str, Any]
    """The values of the hub's config.json that differ between the models."""
    vision: dict[str, Any] = field(default_factory=dict)

    def shrunk(self) -> Self:
        """Return the same architecture at a size for a CPU."""
        width = {"hidden_size": 128, "intermediate_size": 256}
        text: dict[str, Any] = self.text | width | {"vocab_size": 4096, "num_hidden_layers": 2}
        text |= {"num_attention_heads": 4, "num_key_value_heads": 2}  # vLLM needs heads of 32 or more
        if not self.vision:
            return replace(self, text=text)
        text |= {"rope_parameters": _ROPE | {"mrope_section": [4, 6, 6]}}
        tower = {"depth": 2, "num_heads": 4, "fullatt_block_indexes": [1], "out_hidden_size": 128}
        return replace(self, text=text, vision=self.vision | width | tower)


MODELS = {
    "0.5B": ModelShape(
        "Qwen/Qwen2.5-0.5B-Instruct",
        "gsm8k",
        {
            "vocab_size": 151_936,
            "hidden_size": 896,
            "intermediate_size": 4864,
            "num_hidden_layers": 24,
            "num_attention_heads": 14,
            "num_key_value_heads": 2,
            "max_position_embeddings": 32_768,
            "rope_parameters": _ROPE,
            "tie_word_embeddings": True,
        },
    ),
    "VL-3B": ModelShape(
        "Qwen/Qwen2.5-VL-3B-Instruct",
        "geoqa",
        {
            "vocab_size": 151_936,
            "hidden_size": 2048,
            "intermediate_size": 11_008,
            "num_hidden_layers": 36,
            "num_attention_heads": 16,
            "num_key_value_heads": 2,
            "max_position_embeddings": 128_000,
            "rope_parameters": _ROPE | {"mrope_section": [16, 24, 24]},
            "tie_word_embeddings": True,
        },
        {
            "depth": 32,
            "hidden_size": 1280,
            "intermediate_size": 3420,
            "num_heads": 16,
            "out_hidden_size": 2048,
            "fullatt_block_indexes": [7, 15, 23, 31],
            "tokens_per_second": 2,
        },
    ),
    "7B": ModelShape(
        "Qwen/Qwen2.5-7B-Instruct",
        "nq_search",
        {
            "vocab_size": 152_064,
            "hidden_size": 3584,
            "intermediate_size": 18_944,
            "num_hidden_layers": 28,
            "num_attention_heads": 28,
            "num_key_value_heads": 4,
            "max_position_embeddings": 32_768,
            "rope_parameters": _ROPE,
            "tie_word_embeddings": False,
        },
    ),
}


def skeleton(model: ModelShape) -> Any:
    """Return the network on the meta device, where it takes no memory."""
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
    """Write a skeleton as a Hugging Face folder with random weights, and one token for each letter."""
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
    """Yield weights that keep each layer's variance, since with flat logits any two models would agree."""
    generator = torch.Generator().manual_seed(0)
    pool = torch.randn(_POOL_SIZE, generator=generator)  # drawing every weight anew would take minutes
    final_norm = network.get_decoder().norm.weight
    for name, parameter in network.named_parameters():
        if parameter.ndim == 1 and not name.endswith("bias"):
            gain = _LOGIT_STD if parameter is final_norm else 1.0
            yield name, torch.full(parameter.shape, gain, dtype=torch.bfloat16)
            continue
        size = parameter.numel()
        std = _BIAS_STD if parameter.ndim == 1 else parameter[0].numel() ** -0.5
        offset = int(torch.randint(_POOL_SIZE, (), generator=generator))
        values = (pool.roll(offset)[:size] * std).bfloat16()
        yield name, values.repeat(math.ceil(size / _POOL_SIZE)).resize_(parameter.shape)


def _shards(weights: Iterator[tuple[str, Tensor]]) -> Iterator[dict[str, Tensor]]:
    """Yield the weights in groups, of which only one is in memory at a time."""
    shard: dict[str, Tensor] = {}
    for name, weight in weights:
        if sum(held.nbytes for held in shard.values()) > _SHARD_BYTES:
            yield shard
            shard.clear()
        shard[name] = weight
    yield shard
