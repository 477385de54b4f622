"""A model's folder: its configuration, tokenizer and image processor, and its weights on request."""

from functools import cached_property
from pathlib import Path
from typing import Any

import transformers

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
    def chat_template(self) -> Any:
        """A vision model's tokenizer may carry a template that knows no pictures."""
        processor = transformers.ProcessorMixin.get_processor_dict(self.folder)[0] if self.vision else {}
        return processor.get("chat_template") or self.tokenizer.chat_template

    @cached_property
    def end_tokens(self) -> set[int]:
        """Those of the tokenizer and of the generation config, which may list several."""
        listed = None
        if (self.folder / transformers.utils.GENERATION_CONFIG_NAME).exists():
            listed = transformers.GenerationConfig.from_pretrained(self.folder).eos_token_id
        return {self.tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])} - {None}

    def load_network(self, dtype: Any) -> Any:
        auto = transformers.AutoModelForImageTextToText if self.vision else transformers.AutoModelForCausalLM
        return auto.from_pretrained(self.folder, dtype=dtype)
