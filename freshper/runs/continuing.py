"""Which spec a begun run may go on with, and what its folder needs before it does."""

import shutil

from freshper.config.spec import RunSpec
from freshper.envs import env_factory
from freshper.errors import UserError
from freshper.io import new_folder
from freshper.runs import provenance
from freshper.runs.folder import RunFolder
from freshper.runs.start_weights import RECORD, setup_folder

LOCATIONS = ("data", "corpus")
"""Rules that say where something is. What identifies it is the fingerprint of the same name."""


def check_spec(folder: RunFolder, spec: RunSpec, cure: str) -> None:
    """Refuse a spec other than the one that this folder's results came from."""
    if not (folder.spec_file.exists() and folder.has_results()):
        return
    stored = RunSpec.read(folder.spec_file)
    obstacle = _obstacle_to_extending(folder, stored) if spec.iterations > stored.iterations else None
    allowed = [f"rules.{name}" for name in _only_moved(folder, stored, spec)]
    allowed += ["iterations"] * (spec.iterations > stored.iterations and not obstacle)
    starts = tuple(f"{key}{mark}" for key in allowed for mark in ":.")
    if changes := [change for change in spec.changes_from(stored) if not change.startswith(starts)]:
        listing = "".join(f"\n  {change}" for change in changes)
        why = f"\nThe run cannot be extended, because {obstacle}." if obstacle else ""
        raise UserError(
            f"{folder.path} holds a run with other values (stored -> asked for):{listing}{why}\n{cure}"
        )


def carry_over(folder: RunFolder, spec: RunSpec) -> None:
    """For a spec that `check_spec` has let pass."""
    if folder.result_file.exists() and not folder.is_finished():  # it is written again from the metrics
        folder.result_file.unlink()
    if not (folder.spec_file.exists() and folder.has_results()):
        return
    stored = RunSpec.read(folder.spec_file)
    old, new = setup_folder(stored), setup_folder(spec)
    if (old / RECORD).exists() and not (new / RECORD).exists():  # the data or the retriever has moved
        with new_folder(new / "model") as draft:
            shutil.copytree(old / "model", draft, dirs_exist_ok=True)
        shutil.copyfile(old / RECORD, new / RECORD)
    if spec.iterations > stored.iterations and folder.policy.exists():
        folder.result_file.unlink(missing_ok=True)
        folder.kept_policies.mkdir(exist_ok=True)
        shutil.rmtree(folder.kept_policy(stored.iterations), ignore_errors=True)
        folder.policy.rename(folder.kept_policy(stored.iterations))


def _obstacle_to_extending(folder: RunFolder, stored: RunSpec) -> str | None:
    if stored.lr_schedule == "cosine":
        return "its learning rate follows its planned length. A run with lr_schedule=constant can be"
    if folder.checkpoint(stored.iterations).exists():
        return None
    if folder.policy.exists():
        return "its method follows the planned length, as β does, or its last checkpoint was deleted"
    return "it has not finished. Finish it first"


def _only_moved(folder: RunFolder, stored: RunSpec, spec: RunSpec) -> list[str]:
    moved = [name for name in LOCATIONS if spec.rules.get(name) != stored.rules.get(name)]
    if not moved or spec.environment != stored.environment:
        return []
    earlier, now = provenance.read(folder).get("fingerprints", {}), env_factory(spec)().prepare()
    return [name for name in moved if name in now and now[name] == earlier.get(name)]
