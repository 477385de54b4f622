"""The state of a run as its folder shows it, and whether it is out of date."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from statistics import fmean

from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.runs.data_fingerprints import current_fingerprints, may_have_changed, setting_of
from freshper.runs.folder import RunFolder
from freshper.runs.migrations import read_spec
from freshper.runs.provenance import current_identity, own_code
from freshper.runs.review import Review
from freshper.tuning.selection import has_diverged

_RECENT_ITERATIONS = 20  # on which the estimate of the time left rests
_RECENT_BATCHES = 5  # over which the reward is averaged


@dataclass(frozen=True)
class Status:
    state: str
    """One of waiting, running, stopped, failed, finished, diverged and unreadable."""
    progress: str = ""
    time_left: str = ""
    error: str = ""
    reward: str = ""
    """The mean score of the last few training batches."""
    evaluation: str = ""
    """The latest evaluation, in the setting's own metric."""


def status_of(run: RunFolder) -> Status:
    try:
        spec = read_spec(run.spec_file)
        planned, metric = spec.iterations, spec.label.metric
        is_whole = run.is_finished() and not has_diverged(run)
        rows = run.whole_metrics(planned) if is_whole else run.metrics()
    except UserError as damage:  # one damaged run must not hide the others
        return Status("unreadable", error=str(damage))
    done = int(rows[-1]["iteration"]) if rows else 0
    progress = f"{done}/{planned}"
    scores = [row["train_score"] for row in rows if "train_score" in row]
    reward = f"{fmean(scores[-_RECENT_BATCHES:]):.3f}" if scores else ""
    evaluations = [row[f"eval_{metric}"] for row in rows if f"eval_{metric}" in row]
    evaluation = f"{metric} {evaluations[-1]:.3f}" if evaluations else ""
    if run.is_finished():
        return Status("finished" if is_whole else "diverged", progress, reward=reward, evaluation=evaluation)

    recent = rows[-_RECENT_ITERATIONS:]
    time_left = ""
    if len(recent) > 1:
        pace = (recent[-1]["time_total"] - recent[0]["time_total"]) / (len(recent) - 1)
        time_left = str(timedelta(seconds=round(pace * (planned - done))))
    error = run.last_error()
    if run.is_live():
        state = "running"
    elif error:
        state = "failed"
    elif rows:
        state = "stopped"
    else:
        state = "waiting"
    return Status(state, progress, time_left, error, reward, evaluation)


def changes_since_training(folders: Iterable[Path]) -> dict[Path, list[str]]:
    """Return what has changed in the code, data or model of each readable run that is out of date."""
    by_setting: dict[object, dict[Path, RunSpec]] = defaultdict(dict)
    for folder in folders:
        run = RunFolder(folder)
        if run.has_trained():
            spec = read_spec(run.spec_file)
            by_setting[run.study, setting_of(spec)][folder] = spec

    changes: dict[Path, list[str]] = {}
    for specs in by_setting.values():  # a setting's data and model are read only once
        first, runs = next(iter(specs.values())), [RunFolder(folder) for folder in specs]
        try:
            data = current_fingerprints(first, runs) if may_have_changed(first, runs) else {}
            shared = current_identity(first, data).with_keys({})
            current = {run: shared.model_copy(update={"code": own_code(spec)}) for run, spec in specs.items()}
        except UserError as error:  # such as data that is gone, which must not hide the table
            changes |= {folder: [str(error)] for folder in specs}
            continue
        for folder, conflicts in Review(current).stale.items():
            changes[folder] = [conflict.text for conflict in conflicts]
    return changes
