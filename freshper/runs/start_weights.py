"""Where a setting's start weights are kept. Runs that would make the same weights share one folder."""

import hashlib
import json
import os
from pathlib import Path

from freshper.config.spec import MINIATURE, RunSpec

RECORD = "warm_start.json"
_RECIPE = 1  # raise it when the code would make other weights from the same keys
_DECISIVE = {"environment", "rules", "model", "warm_start", "context", "reply_tokens"}
_PRACTICAL = {"env", "scale", "label", "micro_batch_tokens", "gradient_checkpointing", "parallel_episodes"}


def start_folder(spec: RunSpec) -> Path | None:
    """None if the run starts from `spec.model` as it is."""
    if spec.warm_start is None and spec.model != MINIATURE:
        return None
    keys = json.dumps([_RECIPE, spec.model_dump(include=_DECISIVE)], sort_keys=True)
    cache = Path(os.environ.get("FRESHPER_WARM_STARTS", "results/_warm_starts"))
    return cache / f"{spec.env}-{hashlib.sha256(keys.encode()).hexdigest()[:10]}"


def warm_start_spec(spec: RunSpec) -> RunSpec:
    """The spec that makes the start weights: plain torch in float32, whatever the run goes on to use."""
    return RunSpec(**spec.model_dump(include=_DECISIVE | _PRACTICAL), method="on_policy", iterations=1)
