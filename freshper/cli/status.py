"""Each run's state, read from its folder."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Argument

from freshper.config.spec import RunSpec
from freshper.config.study import RESULTS, results_folder
from freshper.errors import UserError
from freshper.runs.folder import RunFolder
from freshper.tuning.divergence import has_diverged

_RECENT = 20  # iterations that the estimate of the time left rests on


def status(
    study: Annotated[str | None, Argument(help="A study's name or folder, or a run's.")] = None,
) -> None:
    """Show each run's state, progress, time left and last error."""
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
    table, errors, states = Table("Run", "State", "Iterations", "Time left", box=None), [], []
    table.columns[0].overflow = "fold"
    for path in specs:
        status, name = status_of(RunFolder(path.parent)), _name(path.parent, home)
        table.add_row(Text(name), status.state, status.progress, status.time_left)
        states.append(status.state)
        errors += [f"{name}: {status.error}"] * bool(status.error)
    for setup in (
        sorted([*RESULTS.glob("_setups/*"), *home.glob("setups/*"), *home.glob("*/setups/*")])
        if "waiting" in states
        else ()
    ):
        errors += [f"{setup}: {error}" for error in [RunFolder(setup).last_error()] if error]
    Console().print(table)
    print(", ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states)))
    for error in errors:
        print(f"\n{error}")


# A run, a study, all studies.
_PLACES = ("", *(f"{study}{kind}/*/*/*/" for study in ("", "*/") for kind in ("runs", "trials")))


def _name(run: Path, home: Path) -> str:
    return "/".join(part for part in run.relative_to(home).parts if part != "runs") or str(run)
