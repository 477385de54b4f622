"""Publishes a study: merges its runs into a copy of what is published, and swaps that in if all went well."""

import shutil
from pathlib import Path
from typing import Annotated

from filelock import FileLock
from typer import Argument, Option

from freshper.config.spec import RunSpec
from freshper.config.study import FIGURES, RESULTS, results_folder
from freshper.costs.tables import FILES as COST_FILES
from freshper.errors import UserError
from freshper.io import replace_durably
from freshper.report import draw
from freshper.report.stored.merging import merge
from freshper.report.stored.origins import spec_files
from freshper.runs.alike import check_alike
from freshper.swept import value_text
from freshper.tuning.fairness import as_tuned
from freshper.tuning.published import merge_searches, ship_weights
from freshper.tuning.records import FILE, read_records

PUBLISHED = "published"
_STAGE = ".publishing"  # beside published/, so on its disk and out of git's sight


def publish(
    study: Annotated[str, Argument(help="A study's name or its results folder.")],
    episodes: Annotated[bool, Option(help="Include sample episodes, which quote the data.")] = True,
    compress: Annotated[
        bool, Option("--compress", help="From now on, keep this study's staleness.csv gzipped.")
    ] = False,
) -> None:
    """Add a study's finished runs to results/published/, and redraw its tables and figures there."""
    print(publish_study(study, episodes=episodes, compress=compress))


def publish_study(name_or_folder: str, *, episodes: bool = True, compress: bool = False) -> str:
    study = results_folder(name_or_folder)
    if not RESULTS.is_dir():
        raise UserError(f"there is no {RESULTS}/ here. Run this at the top of the clone to publish in.")
    name = study.resolve().name
    results, figures = RESULTS / PUBLISHED / name, FIGURES / PUBLISHED / name
    with FileLock(RESULTS / f"{_STAGE}.lock"):
        drafts = {folder: _draft(folder) for folder in (results, figures)}
        try:
            merge_searches(study, drafts[results])
            merged = merge(study, drafts[results], episodes=episodes, compress=compress)
            check_alike(_specs(drafts[results]))
            ship_weights(study, drafts[results])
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
        replace_durably(draft, folder)
    finally:
        if old.exists():
            shutil.rmtree(old) if folder.exists() else old.rename(folder)


def _specs(published: Path) -> dict[Path, RunSpec]:
    specs = {path: RunSpec.read(path) for path in spec_files(published)}
    if not (searches := {search.name: search for search in read_records(published / FILE)}):
        return specs
    for path, spec in specs.items():
        search, own = searches.get("/".join(path.parts[-3:-1])), spec.model_dump()
        chosen = search.best.values if search and search.winner else {}
        if not chosen or chosen != {key: value_text(own.get(key)) for key in chosen}:
            raise UserError(
                f"{path} lacks the values that its search chose. Finish the study with snakemake."
            )
        specs[path] = as_tuned(spec, chosen)
    return specs
