"""Work that was begun without a key that the shipped settings now turn on goes on without it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from freshper.config.spec import RunSpec
from freshper.runs.folder import RunFolder

_TURNED_ON_SINCE = {"stop_strings", "final_eval"}


def keys_left_off(folders: Iterable[Path]) -> dict[str, Any]:
    """Those of the first of these runs that has results. A user's own keys are laid over them."""
    for run in map(RunFolder, folders):
        if run.spec_file.exists() and run.has_results():
            stored = RunSpec.read(run.spec_file)
            turned_on = stored.model_dump(include=_TURNED_ON_SINCE, exclude_defaults=True)
            return stored.model_dump(include=_TURNED_ON_SINCE - turned_on.keys() - stored.swept.keys())
    return {}
