"""Adds a study's runs to a folder that holds earlier ones without their run folders."""

import shlex
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from freshper.errors import UserError
from freshper.results.collection import check_runs, cure_within, renamed, write_study
from freshper.results.csv_files import compress_csv, compressed
from freshper.results.loading import read_records
from freshper.results.origins import (
    FILE,
    RESTORE,
    SPECS,
    RunOrigin,
    origin_of,
    read_origins,
    unpack_specs,
    write_origins,
)
from freshper.results.run_files import StoredRun, inputs_digest, parse_spec, planned_run, read_runs
from freshper.runs.cures import REASON, Cures
from freshper.runs.identity import Conflict, Identity


class Merged(NamedTuple):
    """Counts of finished runs, and of the planned ones that are still marked as unfinished."""

    added: int
    finished: int
    unfinished: int


def merge(study_folder: Path, target: Path, *, episodes: bool, compress: bool = False) -> Merged:
    """Unfinished runs are listed too, in the settings that have a finished one: a lost seed must show."""
    local = read_runs(study_folder)
    begun = {folder.parent.parent for folder, one in local.items() if one.run.is_complete}
    if not begun:
        raise UserError(f"{study_folder} has no finished run. See `freshper status {study_folder}`.")
    check_runs(study_folder, local.values(), partial(cure_within, study_folder))
    is_published = any((target / name).exists() for name in ("runs.csv", "curves.csv", FILE))
    merged, origins = _read_merged(target) if is_published else ({}, {})
    added = 0
    for folder, one in local.items():
        earlier = merged.get(one.run.run_name)
        if earlier and earlier.run.is_complete:
            _check_repeat(one, earlier, folder)
        elif folder.parent.parent in begun:
            merged[one.run.run_name] = one
            added += one.run.is_complete
            origins[one.run.run_name] = origin_of(folder, one)
    check_runs(target, merged.values(), partial(_cure, study_folder))
    if not episodes:
        for name in merged.keys() & {one.run.run_name for one in local.values()}:
            merged[name] = replace(merged[name], samples=[])
    write_study(target, [merged[name] for name in sorted(merged)])
    if (staleness := target / "staleness.csv").exists() and (compress or compressed(staleness).exists()):
        compress_csv(staleness)
    write_origins(target, origins.values())
    if (target / SPECS).exists():  # whatever the earlier layout kept there is now in the one file
        shutil.rmtree(target / SPECS)
    unpack_specs(target)
    finished = sum(one.run.is_complete for one in merged.values())
    return Merged(added, finished, len(merged) - finished)


def _cure(study_folder: Path, found: list[Conflict]) -> str:
    cure = (
        "A published run is never replaced. To publish both versions, give your class or the study another "
        f"name. To add to the published one, put back what it was made with, which its {FILE} records, "
        f"and run:\n  {Cures.of_study(study_folder).retrain}"
    )
    if all(conflict.versions for conflict in found):
        accept = shlex.join(["freshper", "publish", str(study_folder), "--accept", REASON])
        cure += f"\nOr, if the change cannot alter any result, give your reason:\n  {accept}"
    return cure


def _read_merged(target: Path) -> tuple[dict[str, StoredRun], dict[str, RunOrigin]]:
    """Both by `run_name`."""
    specs, origins = {}, {}
    for origin in read_origins(target):
        path = origin.spec_file(target)
        spec = parse_spec(origin.spec.encode(), path)
        name = planned_run(spec, path, {"state": "missing"}).run_name
        specs[name], origins[name] = spec, origin
    records, stored = read_records(target), {}
    for listed in records.runs:
        swept = {key: listed.swept[key] for key in sorted(listed.changed.split())}
        [run], name = renamed([listed], swept), listed.run_name
        if run.run_name not in specs:
            raise UserError(f"{target / FILE} lacks the spec of '{name}'. {RESTORE}")
        spec, provenance = specs[run.run_name], origins[run.run_name].provenance
        identity = Identity(keys=spec)
        if provenance:
            identity = Identity.recorded(provenance, spec, f"{target / FILE}, '{name}'", RESTORE)
            run = run.model_copy(update={"inputs": inputs_digest(identity)})
        stored[run.run_name] = StoredRun(
            spec,
            identity,
            run,
            renamed(records.curves[name], swept),
            renamed(records.drifts[name], swept),
            renamed(records.samples[name], swept),
        )
    return stored, {name: origins[name] for name in stored}


def _check_repeat(one: StoredRun, earlier: StoredRun, folder: Path) -> None:
    """A run is published once. Replacing it would allow trying until the result pleases."""
    curves = [
        [(point.iteration, point.success, point.score) for point in run.points] for run in (one, earlier)
    ]
    if one.run.is_complete and curves[0] != curves[1]:
        raise UserError(
            f"{folder}: '{one.run.run_name}' is already published, with another curve. "
            "Move this run's folder away, or give the study another name."
        )
