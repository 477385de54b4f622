"""The paper's three models as shapes, each with the setting that asks the most of it."""

from dataclasses import dataclass, field, replace
from typing import Any, Self


@dataclass(frozen=True)
class Model:
    hub_name: str
    setting: str
    text: dict[str, Any]
    """The values of the hub's config.json that differ between the models."""
    vision: dict[str, Any] = field(default_factory=dict)

    def shrunk(self) -> Self:
        """The same architecture, at a size for a CPU."""
        width = {"hidden_size": 128, "intermediate_size": 256}
        text: dict[str, Any] = self.text | width | {"vocab_size": 4096, "num_hidden_layers": 2}
        text |= {"num_attention_heads": 4, "num_key_value_heads": 2}  # vLLM needs heads of 32 or more
        if not self.vision:
            return replace(self, text=text)
        text |= {"rope_parameters": _ROPE | {"mrope_section": [4, 6, 6]}}
        tower = {"depth": 2, "num_heads": 4, "fullatt_block_indexes": [1], "out_hidden_size": 128}
        return replace(self, text=text, vision=self.vision | width | tower)


_ROPE = {"rope_type": "default", "rope_theta": 1e6}
MODELS = {
    "0.5B": Model(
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
    "VL-3B": Model(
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
    "7B": Model(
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
