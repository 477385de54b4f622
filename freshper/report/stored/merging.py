"""Adds a study's runs to a folder that holds earlier ones without their run folders."""

import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from freshper.errors import UserError
from freshper.files import write_text
from freshper.report.stored.collection import renamed, write_study
from freshper.report.stored.loading import read_records
from freshper.report.stored.run_files import StoredRun, planned_run, read_runs, read_spec

PROVENANCE = "provenance"


class Merged(NamedTuple):
    """Counts of finished runs, and of the planned ones that are still marked as unfinished."""

    added: int
    finished: int
    unfinished: int


def merge(study_folder: Path, target: Path, *, episodes: bool) -> Merged:
    """Unfinished runs are listed too, in the settings that have a finished one: a lost seed must show."""
    local = read_runs(study_folder)
    begun = {folder.parent.parent for folder, one in local.items() if one.run.is_complete}
    if not begun:
        raise UserError(f"{study_folder} has no finished run. See `freshper status {study_folder}`.")
    merged, added = _read_merged(target) if any(target.iterdir()) else {}, 0
    for folder, one in local.items():
        earlier = merged.get(one.run.run_name)
        if earlier and earlier.run.is_complete:
            _check_repeat(one, earlier, folder)
        elif folder.parent.parent in begun:
            merged[one.run.run_name] = one
            added += one.run.is_complete
            _keep_origin(folder, one, target / PROVENANCE)
    if not episodes:
        for name in merged.keys() & {one.run.run_name for one in local.values()}:
            merged[name] = replace(merged[name], samples=[])
    write_study(target, [merged[name] for name in sorted(merged)])
    finished = sum(one.run.is_complete for one in merged.values())
    return Merged(added, finished, len(merged) - finished)


def spec_files(target: Path) -> list[Path]:
    return sorted((target / PROVENANCE).rglob("*.yaml"))


def _read_merged(target: Path) -> dict[str, StoredRun]:
    specs = {}
    for path in spec_files(target):
        spec = read_spec(path)
        specs[planned_run(spec, path, {"state": "missing"}).run_name] = spec
    records, stored = read_records(target), {}
    for listed in records.runs:
        swept = {key: listed.swept[key] for key in sorted(listed.changed.split())}
        [run], name = renamed([listed], swept), listed.run_name
        if run.run_name not in specs:
            raise UserError(f"{target / PROVENANCE} lacks the spec of '{name}'. Restore it from git.")
        stored[run.run_name] = StoredRun(
            specs[run.run_name],
            run,
            renamed(records.curves[name], swept),
            renamed(records.drifts[name], swept),
            renamed(records.samples[name], swept),
        )
    return stored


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


def _keep_origin(folder: Path, one: StoredRun, home: Path) -> None:
    """The spec as it is, and the provenance with each list of packages stored once."""
    place = home.joinpath(*folder.parts[-3:-1])
    place.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(folder / "spec.yaml", place / f"{folder.name}.yaml")
    if one.run.is_complete and (path := folder / "provenance.json").exists():
        provenance = json.loads(path.read_bytes())
        for start in provenance["starts"]:
            packages = json.dumps(start["packages"], indent=1) + "\n"
            start["packages"] = f"packages-{hashlib.sha256(packages.encode()).hexdigest()[:12]}.json"
            write_text(home / start["packages"], packages)
        write_text(place / f"{folder.name}.json", json.dumps(provenance) + "\n")
