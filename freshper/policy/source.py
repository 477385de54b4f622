"""A model's folder: its configuration, tokenizer and image processor, and its weights on request."""

from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers

from freshper.errors import UserError
from freshper.policy.vision import Vision, vision_for
from freshper.runs.model_files import locate

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class ModelSource:
    def __init__(self, name: str | Path, image_side: int | None = None) -> None:
        self.name, self.image_side = str(name), image_side
        self.folder = locate(self.name)
        self.config = transformers.AutoConfig.from_pretrained(self.folder)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder)

    @cached_property
    def vision(self) -> Vision | None:
        sees = hasattr(self.config, "vision_config")
        return vision_for(self.folder, self.config, self.image_side) if sees else None

    @cached_property
    def chat_template(self) -> str | None:
        """A vision model's tokenizer may carry a template that knows no pictures."""
        processor = transformers.ProcessorMixin.get_processor_dict(self.folder)[0] if self.vision else {}
        template = processor.get("chat_template") or self.tokenizer.chat_template
        return template.get("default") if isinstance(template, dict) else template

    @cached_property
    def end_tokens(self) -> set[int]:
        """Those of the tokenizer and of the generation config, which may list several."""
        listed = None
        if (self.folder / transformers.utils.GENERATION_CONFIG_NAME).exists():
            listed = transformers.GenerationConfig.from_pretrained(self.folder).eos_token_id
        return {self.tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])} - {None}

    @property
    def positions(self) -> int | None:
        """The longest text that the model was made for, if it states one."""
        config = self.config.get_text_config()
        stated = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
        rope = getattr(config, "rope_parameters", None) or {}
        # Where the scaling is of another kind, or set for each type of layer, the stated number includes it.
        if not stated or rope.get("rope_type") not in ("yarn", "linear", "dynamic"):
            return stated
        unscaled = rope.get("original_max_position_embeddings") or stated
        return max(stated, int(unscaled * (rope.get("factor") or 1)))

    def check_context(self, context: int) -> None:
        """Past its positions a model with rotary embeddings raises no error, and writes nonsense."""
        if self.positions and context > self.positions:
            raise UserError(
                f"context: {context:,} is more than the {self.positions:,} positions of '{self.name}'. "
                f"Set context={self.positions} or less, or choose a model with more."
            )

    def load_network(self, dtype: Any) -> Any:
        return self._auto_class.from_pretrained(self.folder, dtype=dtype)

    def count_parameters(self) -> int:
        """Without loading them."""
        with torch.device("meta"):
            return self._auto_class.from_config(deepcopy(self.config)).num_parameters()

    @property
    def _auto_class(self) -> Any:
        return transformers.AutoModelForImageTextToText if self.vision else transformers.AutoModelForCausalLM
