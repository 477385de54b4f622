"""Whether runs from different folders may stand in one table. The workflow checks those of one folder."""

from collections.abc import Mapping
from itertools import combinations
from pathlib import Path

from freshper.config.spec import RunSpec
from freshper.errors import UserError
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
    return [change for change in unlocated(one, other.unplanned_changes(one)) if change.startswith(shared)]


def unlocated(spec: RunSpec, changes: list[str]) -> list[str]:
    """The report compares the fingerprints of our own environments' data, wherever it lay."""
    located = tuple(f"rules.{name}" for name in LOCATIONS if spec.environment.startswith("freshper."))
    return [change for change in changes if not change.startswith(located)]
