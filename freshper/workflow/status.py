"""The state of a run, as its folder shows it."""

from dataclasses import dataclass
from datetime import timedelta

from freshper.errors import UserError
from freshper.runs.folder import RunFolder
from freshper.runs.migrations import read_spec
from freshper.tuning.divergence import has_diverged

_RECENT_ITERATIONS = 20  # on which the estimate of the time left rests


@dataclass(frozen=True)
class Status:
    state: str
    """One of waiting, running, stopped, failed, finished, diverged and unreadable."""
    progress: str = ""
    time_left: str = ""
    error: str = ""


def status_of(run: RunFolder) -> Status:
    try:
        planned = read_spec(run.spec_file).iterations
        is_whole = run.is_finished() and not has_diverged(run)
        rows = run.whole_metrics(planned) if is_whole else run.metrics()
    except UserError as damage:  # one damaged run must not hide the others
        return Status("unreadable", error=str(damage))
    done = int(rows[-1]["iteration"]) if rows else 0
    progress = f"{done}/{planned}"
    if run.is_finished():
        return Status("finished" if is_whole else "diverged", progress)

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
    return Status(state, progress, time_left, error)
