"""Adds a study's runs to a published folder, which holds earlier ones without their run folders."""

import shlex
import shutil
from functools import partial
from pathlib import Path
from typing import NamedTuple

from freshper.config.study import BASELINE_FILE
from freshper.errors import UserError
from freshper.io import RETRAIN, read_json
from freshper.results.collection import by_run, check_runs, read_study, rows_of, runs_of_study, write_study
from freshper.results.csv_files import compress_csv, compressed
from freshper.results.origins import (
    FILE,
    RESTORE,
    SPECS,
    RunOrigin,
    read_origins,
    unpack_specs,
    write_origins,
)
from freshper.results.rows import RunRow, name_columns, run_name, swept_values
from freshper.results.run_files import StoredRun, inputs_digest, planned_run
from freshper.runs.folder import REASON, RerunCommands
from freshper.runs.identity import Conflict, Identity
from freshper.runs.migrations import is_current, parse_spec_values, read_identity


class Merged(NamedTuple):
    """The numbers of finished runs that were added, of all finished ones, and of the unfinished."""

    added: int
    finished: int
    unfinished: int


def merge(study_folder: Path, target: Path, *, episodes: bool, compress: bool = False) -> Merged:
    """Add a study's runs to `target`. In a setting with a finished run, the unfinished are listed too."""
    local = runs_of_study(study_folder)
    started_envs = {one.run["env"] for one in local.values() if one.is_complete}
    if not started_envs:
        raise UserError(f"{study_folder} has no finished run. See `freshper status {study_folder}`.")

    is_published = any((target / name).exists() for name in ("runs.csv", "curves.csv", FILE))
    merged, origins = read_published(target) if is_published else ({}, {})
    added = 0
    for folder, one in local.items():
        if one.name in merged and merged[one.name].is_complete:
            _check_repeat(one, merged[one.name], folder)
        elif one.run["env"] in started_envs:
            merged[one.name], origins[one.name] = one, _origin(folder, one)
            added += one.is_complete
        if one.name in merged and not episodes:
            merged[one.name].samples = []
    check_runs(target, merged.values(), partial(_cure, study_folder))

    write_study(target, rows_of([merged[name] for name in sorted(merged)]))
    staleness = target / "staleness.csv"
    if staleness.exists() and (compress or compressed(staleness).exists()):
        compress_csv(staleness)
    write_origins(target, origins.values())
    if (target / SPECS).exists():  # all that it held is now in the one file
        shutil.rmtree(target / SPECS)
    unpack_specs(target)
    if (study_folder / BASELINE_FILE).exists():
        shutil.copy(study_folder / BASELINE_FILE, target)

    finished = sum(one.is_complete for one in merged.values())
    return Merged(added, finished, len(merged) - finished)


def read_published(folder: Path) -> tuple[dict[str, StoredRun], dict[str, RunOrigin]]:
    """Return a published study's runs and their origins, both by the run's name."""
    specs, origins = {}, {}
    for origin in read_origins(folder):
        path = origin.spec_file(folder)
        spec = parse_spec_values(origin.spec, path, RESTORE)
        name = run_name(planned_run(spec, path))
        specs[name], origins[name] = spec, origin

    rows = read_study(folder)
    curves, staleness, samples = by_run(rows.curves), by_run(rows.staleness), by_run(rows.samples)
    stored = {}
    for row in rows.runs:
        own_values = {key: value for key, value in swept_values(row).items() if key in row["changed"].split()}
        run = name_columns(row, own_values) | {column: row[column] for column in RunRow.model_fields}
        name, listed_as = run_name(run), run_name(row)
        if name not in specs:
            raise UserError(f"{folder / FILE} lacks the spec of '{listed_as}'. {RESTORE}")
        spec, provenance = specs[name], origins[name].provenance
        identity = Identity(keys=spec)
        if provenance:
            identity = read_identity(provenance, spec, f"{folder / FILE}, '{listed_as}'", RESTORE)
            run["inputs"] = inputs_digest(identity)
        stored[name] = StoredRun(
            spec, identity, run, curves[listed_as], staleness[listed_as], samples[listed_as]
        )
    return stored, {name: origins[name] for name in stored}


def _origin(folder: Path, stored: StoredRun) -> RunOrigin:
    path = folder / "provenance.json"
    provenance = read_json(path, RETRAIN) if stored.is_complete and path.exists() else None
    if provenance and is_current(provenance):
        # An environment or a reward may hold answers or keys to a service, so its text is not published.
        parts = [str(stored.spec.get(key)) for key in ("method", "backbone", "loss")]
        provenance |= stored.identity.without_text(but=parts).model_dump()
    spec = (folder / "spec.yaml").read_text(encoding="utf-8")
    return RunOrigin("/".join(folder.parts[-3:]), spec, provenance)


def _check_repeat(one: StoredRun, published: StoredRun, folder: Path) -> None:
    """Refuse to replace a published run, which would allow trying until the result pleases."""

    def curve(run: StoredRun) -> list[tuple[int, float, float]]:
        return sorted((row["iteration"], row["success"], row["score"]) for row in run.curve)

    if one.is_complete and curve(one) != curve(published):
        raise UserError(
            f"{folder}: '{one.name}' is already published, with another curve. "
            "Move this run's folder away, or give the study another name."
        )


def _cure(study_folder: Path, found: list[Conflict]) -> str:
    cure = (
        "A published run is never replaced. To publish both versions, give your class or the study another "
        f"name. To add to the published one, put back what it was made with, which its {FILE} records, "
        f"and run:\n  {RerunCommands.of_study(study_folder).retrain}"
    )
    if all(conflict.versions for conflict in found):
        accept = shlex.join(["freshper", "publish", str(study_folder), "--accept", REASON])
        cure += f"\nOr, if the change cannot alter any result, give your reason:\n  {accept}"
    return cure
