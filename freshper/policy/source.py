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
    def __init__(self, name: str | Path) -> None:
        self.name = str(name)
        self.folder = locate(self.name)
        self.config = transformers.AutoConfig.from_pretrained(self.folder)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder)

    @cached_property
    def vision(self) -> Vision | None:
        return vision_for(self.folder, self.config) if hasattr(self.config, "vision_config") else None

    def load_network(self, dtype: Any) -> Any:
        auto = transformers.AutoModelForImageTextToText if self.vision else transformers.AutoModelForCausalLM
        return auto.from_pretrained(self.folder, dtype=dtype)
