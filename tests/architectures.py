"""Each kind of decoder at a tiny size, and a batch with every shape that a prefix tree can take."""

import shutil
from dataclasses import replace

import numpy as np
import torch
import transformers
from support import trajectory

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "initializer_range": 0.1}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": None}
SLIDING = {"sliding_window": 20, "layer_types": ["sliding_attention", "full_attention"]}
ARCHITECTURES = {
    "llama": {},
    "mistral": {"sliding_window": 20},
    "qwen2": SLIDING | {"use_sliding_window": True},
    "qwen3": SLIDING | {"use_sliding_window": True},
    "gemma": {},
    "gemma3_text": SLIDING,
    "olmo2": {},
    "phi3": {"sliding_window": 20},
    "smollm3": SLIDING | {"use_sliding_window": True, "no_rope_layers": [1, 0]},
    # These take the plain path. They have capped scores, a convolution over tokens, and a head with a bias.
    "gemma2": SLIDING | {"final_logit_softcapping": None},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "phi": {},
}


def random_model(kind, tokenizer_folder, scratch, **sizes):
    folder = shutil.copytree(tokenizer_folder, scratch / "model")
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=512, **SIZES | ARCHITECTURES.get(kind, {}) | sizes
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def with_noise(episodes):
    rng = np.random.default_rng(0)
    return [replace(e, advantages=rng.normal(size=len(e.logprobs)).astype(np.float32)) for e in episodes]


def branching():
    """Long and short shared prefixes, a fork inside a reply, a prefix of another, and one drawn twice."""
    long, other = np.random.default_rng(0).integers(10, 200, (2, 150)).tolist()
    episodes = with_noise(
        [
            trajectory(long[:90], [(17, 18, 19), (20, 21)]),
            trajectory(other, [(17,), other[:70]]),
            trajectory(long[:90], [(17, 18, 30, 31)]),
            trajectory(long[:90], [(17, 18)]),
            trajectory(long[:90], [other[:80]]),
            trajectory(long[:5], [(40, 41), (42,)]),
            trajectory(long[:1], [(40,)]),
        ]
    )
    return [*episodes, episodes[0]]
