"""What is published of a tuned study besides its runs: the records of its searches, and its start weights."""

import logging
from pathlib import Path

from filelock import FileLock

from freshper.config import project
from freshper.config.spec import RunSpec
from freshper.config.study import RESULTS
from freshper.errors import UserError
from freshper.runs.folder import RunFolder
from freshper.runs.migrations import read_spec
from freshper.runs.model_files import model_fingerprint
from freshper.runs.start_weights import RECORD, copy_weights, needs_warm_start, setup_folder, weights_name
from freshper.tuning.records import FILE, gather, read_records, write_records

log = logging.getLogger(__name__)
WEIGHTS = "start_weights"
MOST_BYTES = 20_000_000  # of one setting's start weights, since git and the wheel keep them


def find_published(name: str) -> Path | None:
    """Return the folder of a published, tuned study, from the current folder or else from the package."""
    for root in (Path(), project.SHIPPED):
        folder = root / RESULTS / "published" / name
        if (folder / FILE).exists():
            return folder
    return None


def merge_searches(study: Path, target: Path) -> None:
    """Add a study's searches to those in `target`, for the settings that have a finished run."""
    finished = {path.parts[-4] for path in study.glob("runs/*/*/*/result.json")}
    local = [record for record in gather(study) if record.env in finished]
    merged = {record.name: record for record in read_records(target / FILE)}
    if finished and (target / "runs.csv").exists() and bool(local) != bool(merged):
        raise UserError(f"only one of {study} and {target} is tuned. Give the study another name.")
    for record in local:
        earlier = merged.get(record.name)
        if not (earlier and earlier.winner):
            merged[record.name] = record
        elif record.winner and record.trials != earlier.trials:
            raise UserError(
                f"{study}: the search {record.name} is already published, with other trials or scores. "
                "Move its trials and runs away, or give the study another name."
            )
    budgets = {record.name: record.study_keys()["tune"] for record in merged.values()}
    last_of_setting = {record.env: record.name for record in merged.values()}
    for record in merged.values():
        other = last_of_setting[record.env]
        ours, theirs = budgets[record.name], budgets[other]
        keys = [f"tune.{key}" for key in ours | theirs if ours.get(key) != theirs.get(key)]
        if keys:
            raise UserError(
                f"{record.name} and {other} were not tuned alike: they differ in {', '.join(keys)}. "
                "Tune with the published values, or give the study another name."
            )
    if merged:
        write_records(target / FILE, merged.values())


def ship_weights(study: Path, target: Path) -> None:
    """Copy each setting's start weights to `target`, if the study is tuned, so that others can join it."""
    if not (target / FILE).exists():
        return
    reported = list(study.glob("runs/*/*/*/result.json"))
    finished = {path.parts[-4] for path in reported}
    trials = [path for path in study.glob("trials/*/*/*/result.json") if path.parts[-4] in finished]
    # The seed decides the set of start weights, and a tuning seed may have a set that no reported one has.
    by_seed = {(path.parts[-4], path.parts[-2].partition("seed")[2]): path for path in trials + reported}
    runs = {}
    for path in by_seed.values():
        run = RunFolder(path.parent)
        spec = read_spec(run.spec_file)
        runs[setup_folder(spec)] = run, spec
    for setup, (run, spec) in runs.items():
        shipped = target / WEIGHTS / spec.env / setup.name
        if not needs_warm_start(spec) or shipped.exists():
            continue
        if model_fingerprint(setup / "model") != run.identity().fingerprints.get(weights_name(spec)):
            raise UserError(
                f"{setup} does not hold the weights that {run.path} started from, which are published with "
                "it. Restore them, or set FRESHPER_SETUPS to where they are."
            )
        if sum(path.stat().st_size for path in (setup / "model").iterdir()) > MOST_BYTES:
            log.warning("Warning: %s is too large to publish, so nobody can join on %s.", setup, spec.env)
        else:
            copy_weights(setup, shipped)


def shipped_weights(published: Path | None, spec: RunSpec) -> Path | None:
    """Return the published start weights that were made with this run's keys, if there are any."""
    if not published:
        return None
    folder = published / WEIGHTS / spec.env / setup_folder(spec).name
    return folder if folder.exists() else None


def check_weights(shipped: Path, spec: RunSpec) -> None:
    """Refuse other local weights, such as another processor makes, whose runs could not be published."""
    own = setup_folder(spec)
    if (own / RECORD).exists() and model_fingerprint(own / "model") != model_fingerprint(shipped / "model"):
        raise UserError(
            f"{own} holds other start weights than the published {shipped}. To use those, set "
            "FRESHPER_SETUPS to an empty folder. To keep yours, give the study another name."
        )


def install_weights(shipped: Path, spec: RunSpec) -> None:
    """Put published weights where the run looks for its start weights, unless it has some."""
    own = setup_folder(spec)
    own.mkdir(parents=True, exist_ok=True)
    with FileLock(own / ".lock"):
        if not (own / RECORD).exists():
            copy_weights(shipped, own)
