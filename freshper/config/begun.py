"""Work that was begun without a key that the shipped settings now turn on goes on without it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from freshper.config import yaml_files
from freshper.config.spec import RunSpec

_TURNED_ON_SINCE = ("stop_strings", "final_eval")


def keys_left_off(folders: Iterable[Path]) -> dict[str, Any]:
    """Those of the first of these runs that has begun. A user's own keys are laid over them."""
    for folder in folders:
        if (folder / "spec.yaml").exists() and (folder / "metrics.jsonl").exists():
            stored = yaml_files.read_mapping(folder / "spec.yaml")
            off = {key: RunSpec.model_fields[key].default for key in _TURNED_ON_SINCE}
            swept = stored.get("swept") or {}
            return {
                key: value
                for key, value in off.items()
                if stored.get(key, value) == value and key not in swept
            }
    return {}
