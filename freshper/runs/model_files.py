"""Finds a model's folder, downloading it if need be, and tells its files from another's."""

import hashlib
import json
from pathlib import Path

from freshper.data.cache import ALWAYS_READ_BYTES, digest
from freshper.errors import UserError
from freshper.io import read_json

COMPANION_SUFFIXES = (".json", ".txt", ".jinja", ".model")  # configuration, tokenizer and processor
_MODEL_FILES = [f"*{suffix}" for suffix in (".safetensors", *COMPANION_SUFFIXES)]
# By name, since two downloads of one model may differ in files that nothing reads.
_SETTINGS = (
    *("config.json", "generation_config.json", "tokenizer_config.json", "preprocessor_config.json"),
    *("chat_template.jinja", "chat_template.json"),
)


def locate(name: str) -> Path:
    """Return a model's folder. The local cache comes before the hub, so an offline node asks no server."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = on_disk(name) or _from_hub(name)
    if not _is_whole(folder):
        raise UserError(
            f"model: {folder} needs a config.json and .safetensors weights. Name a model's folder."
        )
    return folder


def on_disk(name: str) -> Path | None:
    """Return a model's folder, if it is whole on this machine."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        from huggingface_hub import errors, try_to_load_from_cache

        try:
            config = try_to_load_from_cache(name, "config.json")
        except errors.HFValidationError:
            return None
        if not isinstance(config, str):
            return None
        folder = Path(config).parent
    return folder if _is_whole(folder) else None


def chat_template_of(name: str) -> str | None:
    """Return the text of a model's chat templates, or None if the model is not on this machine."""
    folder = on_disk(name)
    if not folder:
        return None
    if (folder / "chat_template.jinja").exists():
        return (folder / "chat_template.jinja").read_text(encoding="utf-8", errors="replace")
    files = [folder / "chat_template.json", folder / "tokenizer_config.json"]
    return "".join(
        str(read_json(file, "Restore it.").get("chat_template", "")) for file in files if file.exists()
    )


def model_fingerprint(folder: Path) -> str:
    """Return a digest of a model's weights and vocabulary."""
    return _fingerprint([*folder.glob("*.safetensors"), *folder.glob("tokenizer.json")])


def files_fingerprint(folder: Path, weights: str) -> str:
    """Return a digest of a model's configuration and chat template too, given its `model_fingerprint`."""
    settings = [folder / name for name in _SETTINGS if (folder / name).exists()]
    return hashlib.sha256((weights + _fingerprint(settings)).encode()).hexdigest()


def _fingerprint(files: list[Path]) -> str:
    whole = hashlib.sha256()
    for path in sorted(files):
        is_large = path.stat().st_size > ALWAYS_READ_BYTES
        whole.update(bytes.fromhex(digest(path)) if is_large else hashlib.sha256(path.read_bytes()).digest())
    return whole.hexdigest()


def _from_hub(name: str) -> Path:
    from huggingface_hub import errors, snapshot_download

    try:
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
