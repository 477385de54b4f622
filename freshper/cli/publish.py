"""Publishes a study: merges its runs into a copy of what is published, and swaps that in if all went well."""

import shutil
from itertools import combinations
from pathlib import Path
from typing import Annotated

from filelock import FileLock
from typer import Argument, Option

from freshper.config.spec import RunSpec
from freshper.config.study import FIGURES, RESULTS, results_folder
from freshper.costs.tables import FILES as COST_FILES
from freshper.errors import UserError
from freshper.io import replace_durably
from freshper.plugins import METHODS
from freshper.report import draw
from freshper.report.stored.merging import Merged, merge
from freshper.report.stored.origins import spec_files
from freshper.runs.continuing import LOCATIONS
from freshper.swept import value_text
from freshper.tuning.published import merge_searches
from freshper.tuning.records import FILE, SearchRecord, read_records

PUBLISHED = "published"
_STAGE = ".publishing"  # beside published/, so on its disk and out of git's sight


def publish(
    study: Annotated[str, Argument(help="A study's name or its results folder.")],
    episodes: Annotated[bool, Option(help="Include sample episodes, which quote the data.")] = True,
) -> None:
    """Add a study's finished runs to results/published/, and redraw its tables and figures there."""
    print(publish_study(study, episodes=episodes))


def publish_study(name_or_folder: str, *, episodes: bool = True) -> str:
    study = results_folder(name_or_folder)
    if not RESULTS.is_dir():
        raise UserError(f"there is no {RESULTS}/ here. Run this at the top of the clone to publish in.")
    name = study.resolve().name
    results, figures = RESULTS / PUBLISHED / name, FIGURES / PUBLISHED / name
    with FileLock(RESULTS / f"{_STAGE}.lock"):
        drafts = {folder: _draft(folder) for folder in (results, figures)}
        try:
            merged = add_study(study, drafts[results], episodes=episodes)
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


def add_study(study: Path, target: Path, *, episodes: bool) -> Merged:
    merge_searches(study, target)
    merged = merge(study, target, episodes=episodes)
    _check_alike(spec_files(target), read_records(target / FILE))
    return merged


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
        replace_durably(draft, folder)
    finally:
        if old.exists():
            shutil.rmtree(old) if folder.exists() else old.rename(folder)


def _check_alike(files: list[Path], searches: list[SearchRecord]) -> None:
    """The workflow holds the runs of one folder to one study file. Runs from elsewhere need this check."""
    specs = {path: RunSpec.read(path) for path in files}
    arms = {repr(spec.model_copy(update={"seed": 0})): path for path, spec in specs.items()}
    chosen = {search.name: search for search in searches if search.winner}
    for path in arms.values() if searches else ():
        specs[path] = _with_tuned_keys_as_swept(specs[path], chosen.get("/".join(path.parts[-3:-1])), path)
    for one, other in combinations(arms.values(), 2):
        if changes := _unplanned_changes(specs[one], specs[other]):
            listing = "".join(f"\n  {change}" for change in changes)
            raise UserError(
                f"{one} and {other} cannot be compared, since they differ in:{listing}\n"
                "Train with the published values, or give the study another name."
            )


def _with_tuned_keys_as_swept(spec: RunSpec, search: SearchRecord | None, path: Path) -> RunSpec:
    """So that two arms may differ in them."""
    values = spec.model_dump()
    if not search or any(value_text(values.get(key)) != text for key, text in search.best.values.items()):
        raise UserError(f"{path} lacks the values that its search chose. Finish the study with snakemake.")
    own_pool = METHODS.load(spec.method).defaults.get("problem_pool")  # `auto` follows group_size
    pool = {"problem_pool": own_pool} if own_pool else {}
    return spec.model_copy(update={"swept": search.best.values | pool})


def _unplanned_changes(one: RunSpec, other: RunSpec) -> list[str]:
    """Two settings need share only their scale and split."""
    shared = "" if one.env == other.env else ("scale:", "eval_split:")
    changes = [change for change in other.unplanned_changes(one) if change.startswith(shared)]
    # The report compares the fingerprints of our own environments' data, wherever it lay.
    located = tuple(f"rules.{name}" for name in LOCATIONS if one.environment.startswith("freshper."))
    return [change for change in changes if not change.startswith(located)]
