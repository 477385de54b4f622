"""The paper's three models with random weights, which need no download."""

import math
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor

from freshper.engines.shapes import PaperModel
from freshper.mini.model import build_tokenizer, vision_token_ids

_LOGIT_STD = 2.0
_BIAS_STD = 0.02
_POOL_SIZE = 4_194_301  # a prime, so that no two rows of a matrix start at the same number


def skeleton(model: PaperModel) -> Any:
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
    save_file(dict(_random_weights(network)), folder / "model.safetensors", {"format": "pt"})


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
