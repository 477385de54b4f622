"""A model's files: finding them, and reading all but the weights."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError

from freshper.errors import UserError
from freshper.policy.vision import Vision, vision_for

_MODEL_FILES = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]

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


def locate(name: str) -> Path:
    """A folder as it is; a hub model from the local cache, downloaded first if it is not there."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        try:
            folder = _from_hub(name)
        except (HfHubHTTPError, HFValidationError, LocalEntryNotFoundError) as error:
            raise UserError(
                f"model: '{name}' is not a folder, and the Hugging Face hub did not serve it "
                f"({str(error).strip().splitlines()[0]}). Check the name; on an offline node, "
                "run `freshper fetch` where there is a network first."
            ) from None
    if not _is_whole(folder):
        raise UserError(f"model: {folder} needs a config.json and .safetensors weights. Name a model's folder.")
    return folder


def _from_hub(name: str) -> Path:
    try:
        cached = Path(snapshot_download(name, allow_patterns=_MODEL_FILES, local_files_only=True))
    except LocalEntryNotFoundError:
        cached = None
    return cached if cached and _is_whole(cached) else Path(snapshot_download(name, allow_patterns=_MODEL_FILES))


def _is_whole(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    shards = json.loads(index.read_text())["weight_map"].values() if index.exists() else ["model.safetensors"]
    return all((folder / name).exists() for name in {"config.json", *shards})
