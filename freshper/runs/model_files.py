"""Finds a model's folder, downloading it if need be, and tells its files from another's."""

import hashlib
import json
from pathlib import Path

from safetensors import SafetensorError, safe_open

from freshper.data.cache import ALWAYS_READ_BYTES, digest
from freshper.errors import UserError
from freshper.io import read_json

COMPANION_SUFFIXES = (".json", ".txt", ".jinja", ".model")  # configuration, tokenizer and processor
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
BASE_FINGERPRINT = "base_fingerprint"  # in the metadata of an adapter that a run saved
_MODEL_FILES = [f"*{suffix}" for suffix in (".safetensors", *COMPANION_SUFFIXES)]
# By name, since two downloads of one model may differ in files that nothing reads.
_SETTINGS = (
    *("config.json", "generation_config.json", "tokenizer_config.json", "preprocessor_config.json"),
    *("chat_template.jinja", "chat_template.json", ADAPTER_CONFIG),
)


def locate(name: str) -> Path:
    """Return a model's folder. The local cache comes before the hub, so an offline node asks no server."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _whole_folder(name) or _from_hub(name)
    if not _is_whole(folder):
        raise UserError(
            f"model: {folder} needs a config.json and .safetensors weights. Name a model's folder."
        )
    base_of(folder)  # fetches and checks an adapter's base
    return folder


def is_adapter(folder: Path) -> bool:
    return (folder / ADAPTER_CONFIG).exists()


def base_of(folder: Path) -> Path:
    """Return the folder with the whole weights: an adapter's base, or else `folder` itself."""
    if not is_adapter(folder):
        return folder
    name = _base_name(folder)
    cure = f"Put it back, or correct base_model_name_or_path in {folder / ADAPTER_CONFIG}."
    base = Path(name).expanduser()
    if not (base.is_dir() or base.is_absolute()):
        base = _whole_folder(name) or _from_hub(name)
    if is_adapter(base) or not _is_whole(base):
        raise UserError(f"model: the adapter's base, {name}, is missing or is no whole model. {cure}")
    try:
        trained_on = (safe_open(folder / ADAPTER_WEIGHTS, "np").metadata() or {}).get(BASE_FINGERPRINT)
    except (SafetensorError, OSError) as error:
        raise UserError(f"model: cannot read {folder / ADAPTER_WEIGHTS}: {error}. Restore it.") from None
    if trained_on and trained_on != model_fingerprint(base):
        raise UserError(f"model: the adapter's base, {name}, has changed since it was trained. {cure}")
    return base


def tokenizer_folder(folder: Path) -> Path:
    """Return the folder with a model's tokenizer and template, which an adapter may leave to its base."""
    return folder if (folder / "tokenizer_config.json").exists() else base_of(folder)


def on_disk(name: str) -> Path | None:
    """Return a model's folder, if it is whole on this machine, and so is an adapter's base."""
    folder = _whole_folder(name)
    if folder and is_adapter(folder) and not _whole_folder(_base_name(folder)):
        return None
    return folder


def chat_template_of(name: str) -> str | None:
    """Return the text of a model's chat templates, or None if the model is not on this machine."""
    folder = on_disk(name)
    if not folder:
        return None
    folder = tokenizer_folder(folder)
    if (folder / "chat_template.jinja").exists():
        return (folder / "chat_template.jinja").read_text(encoding="utf-8", errors="replace")
    files = [folder / "chat_template.json", folder / "tokenizer_config.json"]
    return "".join(
        str(read_json(file, "Restore it.").get("chat_template", "")) for file in files if file.exists()
    )


def model_fingerprint(folder: Path) -> str:
    """Return a digest of a model's weights and vocabulary. An adapter's covers those of its base."""
    own = _fingerprint([*folder.glob("*.safetensors"), *folder.glob("tokenizer.json")])
    if not is_adapter(folder):
        return own
    return hashlib.sha256((own + model_fingerprint(base_of(folder))).encode()).hexdigest()


def files_fingerprint(folder: Path, weights: str) -> str:
    """Return a digest of a model's configuration and chat template too, given its `model_fingerprint`."""
    if is_adapter(folder):
        weights = files_fingerprint(base_of(folder), weights)
    settings = [folder / name for name in _SETTINGS if (folder / name).exists()]
    return hashlib.sha256((weights + _fingerprint(settings)).encode()).hexdigest()


def _fingerprint(files: list[Path]) -> str:
    whole = hashlib.sha256()
    for path in sorted(files):
        is_large = path.stat().st_size > ALWAYS_READ_BYTES
        whole.update(bytes.fromhex(digest(path)) if is_large else hashlib.sha256(path.read_bytes()).digest())
    return whole.hexdigest()


def _base_name(adapter: Path) -> str:
    config = read_json(adapter / ADAPTER_CONFIG, "Restore it.")
    if config.get("peft_type") != "LORA" or not config.get("base_model_name_or_path"):
        raise UserError(
            f"model: {adapter / ADAPTER_CONFIG} needs the peft_type LORA and a base_model_name_or_path. "
            "Merge any other adapter into its base, and name the result."
        )
    return str(config["base_model_name_or_path"])


def _whole_folder(name: str) -> Path | None:
    """Return the folder of this name, or its place in the hub's cache, unless some file is missing."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        from huggingface_hub import errors, try_to_load_from_cache

        try:
            configs = [try_to_load_from_cache(name, file) for file in ("config.json", ADAPTER_CONFIG)]
        except errors.HFValidationError:
            return None
        found = [config for config in configs if isinstance(config, str)]
        if not found:
            return None
        folder = Path(found[0]).parent
    return folder if _is_whole(folder) else None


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
    if is_adapter(folder):
        return (folder / ADAPTER_WEIGHTS).exists()
    index = folder / "model.safetensors.index.json"
    shards = json.loads(index.read_text())["weight_map"].values() if index.exists() else ["model.safetensors"]
    return all((folder / name).exists() for name in {"config.json", *shards})
