"""A model's folder: its configuration, tokenizer and image processor, and its weights on request."""

from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers

from freshper.errors import UserError
from freshper.policy.lora import with_saved_adapter
from freshper.policy.vision import QwenVision, Vision
from freshper.runs.model_files import base_of, is_adapter, locate, tokenizer_folder

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class ModelSource:
    def __init__(self, name: str | Path, image_side: int | None = None) -> None:
        self.name = str(name)
        self.image_side = image_side
        named = locate(self.name)
        self.adapter = named if is_adapter(named) else None
        self.base = base_of(named)
        self.folder = tokenizer_folder(named)
        self.config = transformers.AutoConfig.from_pretrained(self.base)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder, config=self.config)

    @cached_property
    def vision(self) -> Vision | None:
        """How the model takes in pictures, or None if it reads only text."""
        if not hasattr(self.config, "vision_config"):
            return None
        if self.folder != self.base and not any(self.folder.glob("*processor_config.json")):
            raise UserError(
                f"model: the adapter {self.folder} has a tokenizer but no processor. "
                f"Copy the processor's files from {self.base} into it."
            )
        kind = QwenVision if self.config.model_type in ("qwen2_vl", "qwen2_5_vl") else Vision
        return kind(self.folder, self.config, self.image_side)

    @cached_property
    def chat_template(self) -> str | None:
        # The processor comes first, since a vision model's tokenizer may have a template without pictures.
        processor = transformers.ProcessorMixin.get_processor_dict(self.folder)[0] if self.vision else {}
        template = processor.get("chat_template") or self.tokenizer.chat_template
        return template.get("default") if isinstance(template, dict) else template

    @cached_property
    def end_tokens(self) -> set[int]:
        """The end-of-sequence tokens of the tokenizer and of the generation config."""
        tokens = {self.tokenizer.eos_token_id}
        name = transformers.utils.GENERATION_CONFIG_NAME
        folder = self.folder if (self.folder / name).exists() else self.base  # an adapter seldom has one
        if (folder / name).exists():
            listed = transformers.GenerationConfig.from_pretrained(folder).eos_token_id
            tokens.update(listed if isinstance(listed, list) else [listed])
        return tokens - {None}

    @property
    def positions(self) -> int | None:
        """The most tokens that the model was made for, or None if its config does not say."""
        config = self.config.get_text_config()
        stated = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
        rope = getattr(config, "rope_parameters", None) or {}
        # Where the scaling is of another kind, or set for each type of layer, the stated number includes it.
        if not stated or rope.get("rope_type") not in ("yarn", "linear", "dynamic"):
            return stated
        unscaled = rope.get("original_max_position_embeddings") or stated
        return max(stated, int(unscaled * (rope.get("factor") or 1)))

    def check_context(self, context: int) -> None:
        """Refuse a context that is too long, where the model would write nonsense and raise no error."""
        if self.positions and context > self.positions:
            raise UserError(
                f"context: {context:,} is more than the {self.positions:,} positions of '{self.name}'. "
                f"Set context={self.positions} or less, or choose a model with more."
            )

    def load_network(self, dtype: Any) -> Any:
        """Return the model on the CPU. If it is an adapter, that is merged into its base."""
        network = self._auto_class.from_pretrained(self.base, dtype=dtype)
        return with_saved_adapter(network, self.adapter) if self.adapter else network

    def empty_network(self) -> Any:
        """Return the model's modules, with parameters that have shapes and no values."""
        with torch.device("meta"):
            return self._auto_class.from_config(deepcopy(self.config))

    def count_parameters(self) -> int:
        return self.empty_network().num_parameters()

    @property
    def _auto_class(self) -> Any:
        return transformers.AutoModelForImageTextToText if self.vision else transformers.AutoModelForCausalLM
