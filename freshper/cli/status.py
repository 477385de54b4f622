"""Each run's state, read from its folder."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Argument

from freshper.alarms import read_warnings
from freshper.config.spec import RunSpec
from freshper.config.study import RESULTS, results_folder
from freshper.errors import UserError
from freshper.runs.folder import RunFolder
from freshper.tuning.divergence import has_diverged

_RECENT = 20  # iterations that the estimate of the time left rests on
_MOST_NAMED = 3  # of the jobs that gave a warning. The table marks the runs among the others


def status(
    study: Annotated[str | None, Argument(help="A study's name or folder, or a run's.")] = None,
) -> None:
    """Show each run's state, progress, time left, warnings and last error."""
    show_status(study)


@dataclass(frozen=True)
class Status:
    state: str
    progress: str
    time_left: str
    error: str


def status_of(folder: RunFolder) -> Status:
    try:
        planned = RunSpec.read(folder.spec_file).iterations
        is_whole = folder.is_finished() and not has_diverged(folder)
        rows = folder.whole_metrics(planned) if is_whole else folder.metrics()
    except UserError as damage:  # it must not hide the other runs
        return Status("unreadable", "", "", str(damage))
    done = int(rows[-1]["iteration"]) if rows else 0
    progress = f"{done}/{planned}"
    if folder.is_finished():
        return Status("finished" if is_whole else "diverged", progress, "", "")
    recent = rows[-_RECENT:]
    time_left = ""
    if len(recent) > 1:
        pace = (recent[-1]["time_total"] - recent[0]["time_total"]) / (len(recent) - 1)
        time_left = str(timedelta(seconds=round(pace * (planned - done))))
    error = folder.last_error()
    state = "running" if folder.is_live() else "failed" if error else "stopped" if rows else "waiting"
    return Status(state, progress, time_left, error)


def show_status(study: str | None) -> None:
    home = results_folder(study) if study else RESULTS
    specs = sorted(path for pattern in _PLACES for path in home.glob(f"{pattern}spec.yaml"))
    if not specs:
        raise UserError(f"{home} holds no runs. Start a study with snakemake, or name a run's folder.")
    table, errors, states = Table("Run", "State", "Iterations", "Time left", "Warnings", box=None), [], []
    table.columns[0].overflow = "fold"
    jobs: dict[str, list[str]] = defaultdict(list)  # by warning
    for path in specs:
        status, name = status_of(RunFolder(path.parent)), _name(path.parent, home)
        for message in (warnings := read_warnings(path.parent)):
            jobs[message].append(name)
        numbers = " ".join(f"#{number}" for number, message in enumerate(jobs, 1) if message in warnings)
        table.add_row(Text(name), status.state, status.progress, status.time_left, numbers)
        states.append(status.state)
        if status.error:
            errors.append(f"{name}: {status.error}")
    if "waiting" in states:  # a run that has started has its setup's warnings too
        for setup in sorted([*RESULTS.glob("_setups/*"), *home.glob("setups/*"), *home.glob("*/setups/*")]):
            for message in read_warnings(setup):
                jobs[message].append(str(setup))
            if error := RunFolder(setup).last_error():
                errors.append(f"{setup}: {error}")
    Console().print(table)
    print(", ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states)))
    for number, (message, names) in enumerate(jobs.items(), 1):
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        print(f"\nWarning #{number}, from {', '.join(names[:_MOST_NAMED])}{more}: {message}")
    for error in errors:
        print(f"\n{error}")


# A run, a study, all studies.
_PLACES = ("", *(f"{study}{kind}/*/*/*/" for study in ("", "*/") for kind in ("runs", "trials")))


def _name(run: Path, home: Path) -> str:
    return "/".join(part for part in run.relative_to(home).parts if part != "runs") or str(run)
