"""Publishes a study: merges its runs into a copy of what is published, and swaps that in if all went well."""

import shutil
from itertools import combinations
from pathlib import Path

from filelock import FileLock

from freshper.config.spec import RunSpec
from freshper.config.study import FIGURES, RESULTS, results_folder
from freshper.costs.tables import FILES as COST_FILES
from freshper.errors import UserError
from freshper.files import publish
from freshper.report import draw
from freshper.report.stored.merging import merge
from freshper.report.stored.origins import spec_files

PUBLISHED = "published"
_STAGE = ".publishing"  # beside published/, so on its disk and out of git's sight


def publish_study(name_or_folder: str, *, episodes: bool = True) -> str:
    study = results_folder(name_or_folder)
    if not RESULTS.is_dir():
        raise UserError(f"there is no {RESULTS}/ here. Run this at the top of the clone to publish in.")
    name = study.resolve().name
    results, figures = RESULTS / PUBLISHED / name, FIGURES / PUBLISHED / name
    with FileLock(RESULTS / f"{_STAGE}.lock"):
        drafts = {folder: _draft(folder) for folder in (results, figures)}
        try:
            merged = merge(study, drafts[results], episodes=episodes)
            _check_alike(spec_files(drafts[results]))
            for file in (study / name for name in COST_FILES if (study / name).exists()):
                shutil.copy(file, drafts[results])
            draw(drafts[results], drafts[figures])
            for folder, draft in drafts.items():
                _swap_in(draft, folder)
        except UserError as error:
            reason = str(error).replace(str(drafts[results]), str(results))
            raise UserError(f"nothing was published. {reason}") from None
        finally:
            for draft in drafts.values():
                shutil.rmtree(draft, ignore_errors=True)
    return (
        f"Added {merged.added} finished runs. {name} now has {merged.finished}, "
        f"and {merged.unfinished} marked as unfinished.\nCommit {results} and {figures}."
    )


def _staged(folder: Path, age: str) -> Path:
    return folder.parents[1] / _STAGE / age / folder.name


def _draft(folder: Path) -> Path:
    draft, old = _staged(folder, "new"), _staged(folder, "old")
    if old.exists() and not folder.exists():  # the last attempt died between the two renames
        old.rename(folder)
    for leftover in (draft, old):
        shutil.rmtree(leftover, ignore_errors=True)
    draft.mkdir(parents=True)
    if folder.exists():
        shutil.copytree(folder, draft, dirs_exist_ok=True)
    return draft


def _swap_in(draft: Path, folder: Path) -> None:
    old = _staged(folder, "old")
    for path in (old, folder):
        path.parent.mkdir(parents=True, exist_ok=True)
    if folder.exists():
        folder.rename(old)
    try:
        publish(draft, folder)
    finally:
        if old.exists():
            shutil.rmtree(old) if folder.exists() else old.rename(folder)


def _check_alike(files: list[Path]) -> None:
    """The workflow holds the runs of one folder to one study file. Runs from elsewhere need this check."""
    specs = {path: RunSpec.read(path) for path in files}
    arms = {repr(spec.model_copy(update={"seed": 0})): path for path, spec in specs.items()}
    for one, other in combinations(arms.values(), 2):
        if changes := _unplanned_changes(specs[one], specs[other]):
            listing = "".join(f"\n  {change}" for change in changes)
            raise UserError(
                f"{one} and {other} cannot be compared, since they differ in:{listing}\n"
                "Train with the published values, or give the study another name."
            )


def _unplanned_changes(one: RunSpec, other: RunSpec) -> list[str]:
    """In the keys that both read, beyond what makes them different arms or settings."""
    planned = {"method", "tau", "seed", *one.swept, *other.swept, *one.unread_keys, *other.unread_keys}
    if one.scheme.importance_weights != other.scheme.importance_weights:
        planned.add("importance_weights")
    if one.env != other.env:
        planned |= RunSpec.model_fields.keys() - {"scale", "eval_split"}
    starts = tuple(f"{key}{mark}" for key in planned for mark in ":.")
    return [change for change in other.changes_from(one) if not change.startswith(starts)]
