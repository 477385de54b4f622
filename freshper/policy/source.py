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

    def load_network(self, dtype: Any) -> Any:
        auto = transformers.AutoModelForImageTextToText if self.vision else transformers.AutoModelForCausalLM
        return auto.from_pretrained(self.folder, dtype=dtype)
