"""Qwen2 and Qwen2.5-VL at a few hundred thousand parameters, saved as ordinary Hugging Face folders."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import transformers

from freshper.mini.tokenizer import build_tokenizer, vision_token_ids

_WIDTH, _HEADS = 64, 2  # vLLM needs heads of 32 or more
_PIXELS_PER_TOKEN = 28 * 28
_INITIAL_SPREAD = 0.08


def create_miniature(folder: Path, instructions: str, texts: Iterable[str], sees: bool) -> None:
    """Random weights, the same each time, and a tokenizer for `texts`."""
    tokenizer = build_tokenizer(instructions, texts)
    tokenizer.save_pretrained(folder)
    text = {
        "vocab_size": len(tokenizer),
        "hidden_size": _WIDTH,
        "intermediate_size": 3 * _WIDTH,
        "num_hidden_layers": 3,
        "num_attention_heads": _HEADS,
        "num_key_value_heads": _HEADS,
        "max_position_embeddings": 16_384,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1000.0},
        "initializer_range": _INITIAL_SPREAD,
        "tie_word_embeddings": True,
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
    }
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = (
            _with_vision(folder, text, tokenizer)
            if sees
            else transformers.Qwen2ForCausalLM(transformers.Qwen2Config(**text))
        )
    model.save_pretrained(folder)


def _with_vision(folder: Path, text: dict[str, Any], tokenizer: Any) -> Any:
    # White maps to 0: otherwise the background drowns the few marks that matter.
    processor = transformers.Qwen2VLImageProcessorPil(
        min_pixels=_PIXELS_PER_TOKEN,
        max_pixels=16 * _PIXELS_PER_TOKEN,
        image_mean=[1.0] * 3,
        image_std=[1.0] * 3,
    )
    processor.save_pretrained(folder)
    config = transformers.Qwen2_5_VLConfig(
        text_config=text | {"rope_parameters": text["rope_parameters"] | {"mrope_section": [1, 2, 13]}},
        vision_config={
            "depth": 1,
            "hidden_size": _WIDTH,
            "intermediate_size": _WIDTH,
            "num_heads": _HEADS,
            "out_hidden_size": _WIDTH,
            "fullatt_block_indexes": [0],
            "initializer_range": _INITIAL_SPREAD,
        },
        tie_word_embeddings=True,
        **vision_token_ids(tokenizer),
    )
    return transformers.Qwen2_5_VLForConditionalGeneration(config)
