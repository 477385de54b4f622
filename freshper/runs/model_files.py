"""Finds a model's folder, downloading it if need be."""

import json
from pathlib import Path

from freshper.errors import UserError

COMPANION_SUFFIXES = (".json", ".txt", ".jinja", ".model")  # configuration, tokenizer and processor
_MODEL_FILES = [f"*{suffix}" for suffix in (".safetensors", *COMPANION_SUFFIXES)]


def locate(name: str) -> Path:
    """A folder as it is; a hub model from the local cache, so that an offline node asks no server."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _from_hub(name)
    if not _is_whole(folder):
        raise UserError(
            f"model: {folder} needs a config.json and .safetensors weights. Name a model's folder."
        )
    return folder


def _from_hub(name: str) -> Path:
    from huggingface_hub import errors, snapshot_download, try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json")
        if isinstance(config, str) and _is_whole(Path(config).parent):
            return Path(config).parent
        return Path(snapshot_download(name, allow_patterns=_MODEL_FILES))
    except (errors.HfHubHTTPError, errors.HFValidationError, errors.LocalEntryNotFoundError) as error:
        raise UserError(
            f"model: '{name}' is not a folder, and the Hugging Face hub did not serve it "
            f"({str(error).strip().splitlines()[0]}). Check the name; for an offline node, "
            "run `freshper fetch` first where there is a network."
        ) from None


def _is_whole(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    shards = json.loads(index.read_text())["weight_map"].values() if index.exists() else ["model.safetensors"]
    return all((folder / name).exists() for name in {"config.json", *shards})
