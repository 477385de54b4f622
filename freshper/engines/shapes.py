"""A model's sizes, read from its config.json without torch. The paper's three models need no download."""

import json
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

from freshper.config.spec import MINIATURE
from freshper.runs.model_files import ADAPTER_CONFIG, is_adapter

COUNTABLE = {"llama", "mistral", "qwen2", "qwen3", "gemma", "gemma3_text", "olmo2", "phi3", "smollm3"}
COUNTABLE |= {"qwen2_vl", "qwen2_vl_text", "qwen2_5_vl", "qwen2_5_vl_text"}
"""The decoders whose layers are plain attention and a gated MLP, so that `Shape` can count their weights."""
_ROPE = {"rope_type": "default", "rope_theta": 1e6}


class Shape:
    """The sizes in a transformers config, or in its JSON read as attributes."""

    def __init__(self, config: Any) -> None:
        text = getattr(config, "text_config", config)
        self.layers: int = text.num_hidden_layers
        self.width: int = text.hidden_size
        self.vocabulary: int = text.vocab_size
        self.mlp_width: int = getattr(text, "intermediate_size", None) or 4 * self.width
        head_size = getattr(text, "head_dim", None) or self.width // text.num_attention_heads
        query_width = head_size * text.num_attention_heads
        self.key_width: int = head_size * (
            getattr(text, "num_key_value_heads", 0) or text.num_attention_heads
        )
        self.matrices = {
            **dict.fromkeys(("q_proj", "o_proj"), (self.width, query_width)),
            **dict.fromkeys(("k_proj", "v_proj"), (self.width, self.key_width)),
            **dict.fromkeys(("gate_proj", "up_proj", "down_proj"), (self.width, self.mlp_width)),
        }
        """The two sides of each matrix in a layer."""

        self.tower_layers = self.tower_width = self.patches_per_token = 0
        tower = getattr(config, "vision_config", None)
        self.has_qwens_tower = hasattr(tower, "depth")
        if tower:
            self.tower_layers = getattr(tower, "depth", None) or tower.num_hidden_layers
            self.tower_width = getattr(tower, "embed_dim", None) or tower.hidden_size
            merged = getattr(config, "scale_factor", None) or getattr(tower, "spatial_merge_size", 1)
            self.patches_per_token = merged**2

        embeddings = 1 if getattr(config, "tie_word_embeddings", True) else 2
        self.parameters: int = (
            embeddings * self.vocabulary * self.width
            + self.layers * sum(rows * columns for rows, columns in self.matrices.values())
            + self.tower_layers * 12 * self.tower_width**2
        )
        """The count leaves out biases, norms and the tower's projection."""

    def adapter_parameters(self, rank: int, modules: list[str]) -> int:
        """Count the parameters of a LoRA adapter on these matrices or, if none is named, on all."""
        sides = [sum(sides) for name, sides in self.matrices.items() if name in modules or not modules]
        return self.layers * rank * sum(sides)


@cache
def shape_of(model: str) -> Shape | None:
    """Return a model's shape, or None if its config.json cannot be had or describes an unusual decoder."""
    for known in MODELS.values():
        if model == known.hub_name:
            return known.shape()
    if model == MINIATURE:
        return None
    try:
        config = json.loads(
            _config_file(model).read_bytes(), object_hook=lambda keys: SimpleNamespace(**keys)
        )
        return Shape(config) if getattr(config, "text_config", config).model_type in COUNTABLE else None
    except (OSError, ValueError, AttributeError, TypeError):  # whatever loads the model will name its fault
        return None


def _config_file(model: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    folder = Path(model).expanduser()
    if is_adapter(folder):
        model = json.loads((folder / ADAPTER_CONFIG).read_bytes()).get("base_model_name_or_path")
        folder = Path(model).expanduser()
    if folder.is_dir():
        return folder / "config.json"
    # The cache comes first, since a download could point it at a newer revision than that of its weights.
    cached = try_to_load_from_cache(model, "config.json")
    return Path(cached if isinstance(cached, str) else hf_hub_download(model, "config.json"))


@dataclass(frozen=True)
class PaperModel:
    hub_name: str
    setting: str
    """The setting that asks the most of this model."""
    text: dict[str, Any]
    """The values of the hub's config.json that differ between the models."""
    vision: dict[str, Any] = field(default_factory=dict)

    def shape(self) -> Shape:
        tower = SimpleNamespace(**self.vision) if self.vision else None
        return Shape(SimpleNamespace(**self.text, vision_config=tower))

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


# In the order of MODELS.
_TEXT = {
    "vocab_size": (151_936, 151_936, 152_064),
    "hidden_size": (896, 2048, 3584),
    "intermediate_size": (4864, 11_008, 18_944),
    "num_hidden_layers": (24, 36, 28),
    "num_attention_heads": (14, 16, 28),
    "num_key_value_heads": (2, 2, 4),
    "max_position_embeddings": (32_768, 128_000, 32_768),
    "rope_parameters": (_ROPE, _ROPE | {"mrope_section": [16, 24, 24]}, _ROPE),
    "tie_word_embeddings": (True, True, False),
}
_VISION: dict[str, Any] = {"depth": 32, "hidden_size": 1280, "intermediate_size": 3420, "num_heads": 16}
_VISION |= {"out_hidden_size": 2048, "spatial_merge_size": 2, "tokens_per_second": 2}
_VISION |= {"fullatt_block_indexes": [7, 15, 23, 31]}


def _text(column: int) -> dict[str, Any]:
    return {key: values[column] for key, values in _TEXT.items()}


MODELS = {
    "0.5B": PaperModel("Qwen/Qwen2.5-0.5B-Instruct", "gsm8k", _text(0)),
    "VL-3B": PaperModel("Qwen/Qwen2.5-VL-3B-Instruct", "geoqa", _text(1), _VISION),
    "7B": PaperModel("Qwen/Qwen2.5-7B-Instruct", "nq_search", _text(2)),
}
