"""What the runs of a setting share: fetched inputs and start weights, in a folder named by their keys."""

import hashlib
import json
import os
from pathlib import Path

from freshper.config.spec import MINIATURE, RunSpec
from freshper.runs.identity import SAME_SETTING, Identity, conflicts

RECORD = "warm_start.json"
_RECIPE = 1  # raise it for a new way to make the weights, not for rounding: stopped runs need their old ones
_DECISIVE = {"environment", "rules", "model", "image_side", "warm_start", "context", "reply_tokens"}
# So that runs without them keep their folders.
_IF_SET = {"chat_template_kwargs", "chat_template", "chat_template_date"}
_PRACTICAL = {"env", "scale", "label", "micro_batch_tokens", "gradient_checkpointing", "parallel_episodes"}
_PRACTICAL |= {"fast_kernels"}


def needs_warm_start(spec: RunSpec) -> bool:
    return spec.warm_start is not None or spec.model == MINIATURE


def setup_folder(spec: RunSpec) -> Path:
    decisive = spec.model_dump(include=_DECISIVE) | spec.model_dump(include=_IF_SET, exclude_defaults=True)
    keys = json.dumps([_RECIPE, decisive], sort_keys=True)
    home = Path(os.environ.get("FRESHPER_SETUPS", "results/_setups"))
    return home / f"{spec.env}-{hashlib.sha256(keys.encode()).hexdigest()[:10]}"


def were_made_from(folder: Path, now: Identity) -> bool:
    """Whether the folder has weights, made from the data, the model and the environment's code of `now`."""
    try:
        made = Identity.recorded(dict(json.loads((folder / RECORD).read_bytes())), now.keys, folder, "")
    except (FileNotFoundError, ValueError, TypeError):  # with a damaged record, they are made again
        return False
    made.protocol = {}  # `_RECIPE` stands for it
    return not conflicts(made, now, SAME_SETTING)


def warm_start_spec(spec: RunSpec) -> RunSpec:
    """The spec that makes the start weights: plain torch in float32, whatever the run goes on to use."""
    keys = spec.model_dump(include=_DECISIVE | _IF_SET | _PRACTICAL)
    return RunSpec.model_validate(keys | {"method": "on_policy", "iterations": 1})
