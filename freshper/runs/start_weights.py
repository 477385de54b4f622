"""What the runs of a setting share: fetched inputs and start weights, in a folder named by their keys."""

import json
import os
import shutil
from pathlib import Path

from freshper.config.spec import MINIATURE, RunSpec
from freshper.data.cache import seal
from freshper.io import new_folder, sha256
from freshper.runs.identity import SAME_SETTING, Identity, conflicts
from freshper.runs.migrations import read_identity

RECORD = "warm_start.json"
"""Beside the weights, it says what they were made from. It is written last."""
_RECIPE = 1  # raise it for a new way to make the weights, not for rounding: stopped runs need their old ones
_DECISIVE_KEYS = {"environment", "rules", "model", "image_side", "warm_start", "context", "reply_tokens"}
_DECISIVE_IF_SET = {"chat_template_kwargs", "chat_template", "chat_template_date"}
_OTHER_KEYS_READ = {
    *("env", "scale", "label", "micro_batch_tokens", "gradient_checkpointing"),
    *("parallel_episodes", "fast_kernels", "env_retries", "env_timeout", "max_lost_share", "stop_patience"),
}


def needs_warm_start(spec: RunSpec) -> bool:
    return spec.warm_start is not None or spec.model == MINIATURE


def set_number(spec: RunSpec) -> int:
    """Return which of its setting's sets of start weights a run starts from, counted from 0."""
    return spec.seed % spec.warm_start.sets if spec.warm_start else 0


def weights_name(spec: RunSpec) -> str:
    """Return the name of the start weights' fingerprint, so that only runs of one set must agree in it."""
    number = set_number(spec)
    return f"start weights, set {number}" if number else "model"


def setup_folder(spec: RunSpec) -> Path:
    """Return the folder that all runs with these start weights share. Its name must never change."""
    keys = spec.model_dump(include=_DECISIVE_KEYS, exclude={"warm_start": {"sets"}})
    keys |= spec.model_dump(include=_DECISIVE_IF_SET, exclude_defaults=True)
    if spec.warm_start and spec.warm_start.lora:  # any other warm start is made in float32
        keys["dtype"] = spec.dtype
    digest = sha256(json.dumps([_RECIPE, keys], sort_keys=True))
    name = f"{spec.env}-{digest[:10]}"
    if set_number(spec):
        name += f"-set{set_number(spec)}"
    return Path(os.environ.get("FRESHPER_SETUPS", "results/_setups")) / name


def were_made_from(folder: Path, now: Identity) -> bool:
    """Return whether the folder has weights that were made from the data, model and code of `now`."""
    try:
        made = read_identity(dict(json.loads((folder / RECORD).read_bytes())), now.keys, folder, "")
    except (FileNotFoundError, ValueError, TypeError):  # with a damaged record, they are made again
        return False
    made.protocol = {}  # `_RECIPE` stands for it
    return not conflicts(made, now, SAME_SETTING)


def warm_start_spec(spec: RunSpec) -> RunSpec:
    """Return the spec that makes the start weights: plain torch, with the set's number as its seed."""
    keys = spec.model_dump(include=_DECISIVE_KEYS | _DECISIVE_IF_SET | _OTHER_KEYS_READ)
    if spec.warm_start and spec.warm_start.lora:  # one adapter serves all runs, whatever their own are
        keys |= {"lora_rank": 16, "lora_alpha": 32, "dtype": spec.dtype}
    return RunSpec.model_validate(keys | {"method": "on_policy", "iterations": 1, "seed": set_number(spec)})


def copy_weights(source: Path, target: Path) -> None:
    """Copy start weights and their record, without the permissions that a read-only package has."""
    with new_folder(target / "model") as draft:
        for path in (source / "model").glob("[!.]*"):
            shutil.copyfile(path, draft / path.name)
        seal(draft)
    shutil.copyfile(source / RECORD, target / RECORD)
