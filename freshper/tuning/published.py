"""What a tuned study publishes beside its runs: every trial, and the start weights that others need."""

import logging
import shutil
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from freshper.config import project, yaml_files
from freshper.config.spec import RunSpec
from freshper.config.study import RESULTS
from freshper.errors import UserError
from freshper.io import new_folder
from freshper.runs.folder import RunFolder
from freshper.runs.model_files import model_fingerprint
from freshper.runs.start_weights import RECORD, needs_warm_start, setup_folder
from freshper.tuning.records import FILE, SearchRecord, gather, read_records, write_records

log = logging.getLogger(__name__)
WEIGHTS = "start_weights"
MOST_BYTES = 20_000_000  # of one setting's start weights, since git and the wheel keep them


def find_published(name: str) -> Path | None:
    """In the current folder first, then in the package."""
    folders = (root / RESULTS / "published" / name for root in (Path(), project.SHIPPED))
    return next((folder for folder in folders if (folder / FILE).exists()), None)


def merge_searches(study: Path, target: Path) -> None:
    """Those of the settings that have a finished run. A search that has not chosen yet is listed as such."""
    finished = _finished_runs(study)
    local = [record for record in gather(study) if record.env in finished]
    merged = {record.name: record for record in read_records(target / FILE)}
    if finished and (target / "runs.csv").exists() and bool(local) != bool(merged):
        raise UserError(f"only one of {study} and {target} is tuned. Give the study another name.")
    for record in local:
        if not ((earlier := merged.get(record.name)) and earlier.winner):
            merged[record.name] = record
        elif record.winner and record.trials != earlier.trials:
            raise UserError(
                f"{study}: the search {record.name} is already published, with other trials or scores. "
                "Move its trials and runs away, or give the study another name."
            )
    if merged:
        _check_equal_budgets(merged.values())
        write_records(target / FILE, merged.values())


def _finished_runs(study: Path) -> dict[str, RunFolder]:
    """One of each setting that has any."""
    return {path.parts[-4]: RunFolder(path.parent) for path in study.glob("runs/*/*/*/result.json")}


def _check_equal_budgets(records: Iterable[SearchRecord]) -> None:
    first: dict[str, SearchRecord] = {}
    for record in records:
        other = first.setdefault(record.env, record)
        ours, theirs = (yaml_files.parse(one.protocol, one.name)["tune"] for one in (record, other))
        if keys := [f"tune.{key}" for key in ours if ours[key] != theirs[key]]:
            raise UserError(
                f"{other.name} and {record.name} were not tuned alike: they differ in {', '.join(keys)}. "
                "Tune with the published values, or give the study another name."
            )


def ship_weights(study: Path, target: Path) -> None:
    for run in _finished_runs(study).values() if (target / FILE).exists() else ():
        _ship_weights(run, target)


def _ship_weights(run: RunFolder, target: Path) -> None:
    spec = RunSpec.read(run.spec_file)
    setup, shipped = setup_folder(spec), target / WEIGHTS / spec.env
    if not needs_warm_start(spec) or shipped.exists():
        return
    if model_fingerprint(setup / "model") != run.identity().fingerprints.get("model"):
        raise UserError(
            f"{setup} does not hold the weights that {run.path} started from, which are published with it. "
            "Restore them, or set FRESHPER_SETUPS to where they are."
        )
    if sum(path.stat().st_size for path in (setup / "model").iterdir()) > MOST_BYTES:
        log.warning("Warning: %s is too large to publish, so nobody can join on %s.", setup, spec.env)
    else:
        _copy(setup, shipped / setup.name)


def shipped_weights(published: Path | None, spec: RunSpec) -> Path | None:
    """Those that were made with this run's keys."""
    folder = published and published / WEIGHTS / spec.env / setup_folder(spec).name
    return folder if folder and folder.exists() else None


def check_weights(shipped: Path, spec: RunSpec) -> None:
    """Another processor makes other weights from the same keys, whose runs could not be published."""
    own = setup_folder(spec)
    if (own / RECORD).exists() and model_fingerprint(own / "model") != model_fingerprint(shipped / "model"):
        raise UserError(
            f"{own} holds other start weights than the published {shipped}. To use those, set "
            "FRESHPER_SETUPS to an empty folder. To keep yours, give the study another name."
        )


def install_weights(shipped: Path, spec: RunSpec) -> None:
    own = setup_folder(spec)
    own.mkdir(parents=True, exist_ok=True)
    with FileLock(own / ".lock"):
        if not (own / RECORD).exists():
            _copy(shipped, own)


def _copy(source: Path, target: Path) -> None:
    """Without the seal, whose times would change with every clone, or a read-only package's permissions."""
    with new_folder(target / "model") as draft:
        for path in (source / "model").glob("[!.]*"):
            shutil.copyfile(path, draft / path.name)
    shutil.copyfile(source / RECORD, target / RECORD)
