"""Whether runs from different folders may stand in one table. The workflow checks those of one folder."""

from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import Any

from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.plugins import METHODS
from freshper.runs.continuing import LOCATIONS


def check_alike(specs: Mapping[Path, RunSpec]) -> None:
    arms = {repr(spec.model_copy(update={"seed": 0})): path for path, spec in specs.items()}
    for one, other in combinations(arms.values(), 2):
        if changes := unplanned_changes(specs[one], specs[other]):
            listing = "".join(f"\n  {change}" for change in changes)
            raise UserError(
                f"{one} and {other} cannot be compared, since they differ in:{listing}\n"
                "Train with the published values, or give the study another name."
            )


def unplanned_changes(one: RunSpec, other: RunSpec) -> list[str]:
    """Two settings need share only their scale and split."""
    shared = "" if one.env == other.env else ("scale:", "eval_split:")
    return [change for change in unlocated(one, beyond_the_arm(other, one)) if change.startswith(shared)]


def beyond_the_arm(spec: RunSpec, other: RunSpec) -> list[str]:
    """Changes in the keys that both runs read, beyond what makes them different arms or seeds."""
    shared = spec.keys_read().keys() & other.keys_read().keys()
    ours, theirs = _method_defaults(spec.method), _method_defaults(other.method)
    planned = {"tau", "seed", *spec.swept, *other.swept}
    planned |= {key for key in ours | theirs if ours.get(key) != theirs.get(key)}
    starts = tuple(f"{key}{mark}" for key in planned for mark in ":.")
    return [
        change
        for change in spec.changes_from(other)
        if change.partition(":")[0].partition(".")[0] in shared and not change.startswith(starts)
    ]


def _method_defaults(name: str) -> dict[str, Any]:
    method = METHODS.load(name)
    return {key: field.default for key, field in method.Keys.model_fields.items()} | dict(method.defaults)


def unlocated(spec: RunSpec, changes: list[str]) -> list[str]:
    """The report compares the fingerprints of our own environments' data, wherever it lay."""
    located = tuple(f"rules.{name}" for name in LOCATIONS if spec.environment.startswith("freshper."))
    return [change for change in changes if not change.startswith(located)]
