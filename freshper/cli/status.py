"""`freshper status`: a table of the runs' states, with their warnings and errors below it."""

import sys
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Argument, Option

from freshper.alarms import read_warnings
from freshper.cli import printable
from freshper.config.study import RESULTS, results_folder
from freshper.errors import UserError
from freshper.runs.folder import RunFolder

# Where the runs are, seen from a run's folder, from a study's, and from that of all studies.
_RUN_PATTERNS = (".", "runs/*/*/*", "trials/*/*/*", "*/runs/*/*/*", "*/trials/*/*/*")
_MAX_NAMED = 3
_REFRESH_SECONDS = 5


def status(
    study: Annotated[str | None, Argument(help="A study's name or folder, or a run's.")] = None,
    watch: Annotated[
        bool, Option("--watch", help="Refresh until all runs have finished. It skips the check for changes.")
    ] = False,
) -> None:
    """Show each run's progress, recent reward, evaluation, warnings and error, and if it is out of date."""
    home = results_folder(study) if study else RESULTS
    states = _show(home, watch)
    while watch and not states <= {"finished", "diverged"}:
        time.sleep(_REFRESH_SECONDS)
        states = _show(home, watch)


def find_runs(home: Path) -> dict[Path, str]:
    """Return the folder of each run under `home`, with the short name under which it is shown."""
    runs = sorted(spec.parent for pattern in _RUN_PATTERNS for spec in home.glob(f"{pattern}/spec.yaml"))
    return {run: printable(_short_name(run, home)) for run in runs}


def _show(home: Path, watch: bool) -> set[str]:
    """Print the table and what goes below it, and return the states that the runs are in."""
    from freshper.workflow.status import changes_since_training, status_of

    runs = find_runs(home)
    if not runs:
        raise UserError(f"{home} holds no runs. Start a study with snakemake, or name a run's folder.")

    statuses = {run: status_of(RunFolder(run)) for run in runs}
    readable = [run for run in runs if statuses[run].state != "unreadable"]
    changes = {} if watch else changes_since_training(readable)  # it imports the user's code, and only once

    table = Table(box=None, pad_edge=False)
    for heading in ("Run", "State", "Iterations", "Time left", "Reward", "Evaluation", "Warnings"):
        table.add_column(heading, overflow="fold", no_wrap=heading not in ("Run", "State", "Warnings"))
    jobs_by_warning: dict[str, list[str]] = defaultdict(list)
    runs_by_change: dict[str, list[str]] = defaultdict(list)
    errors = []
    for run, found in statuses.items():
        name, warnings = runs[run], read_warnings(run)
        for change in changes.get(run, []):
            runs_by_change[change].append(name)
        for message in warnings:
            jobs_by_warning[message].append(name)
        numbers = [f"#{number}" for number, message in enumerate(jobs_by_warning, 1) if message in warnings]
        state = f"{found.state}, out of date" if run in changes else found.state
        figures = found.progress, found.time_left, found.reward, found.evaluation
        table.add_row(Text(name), state, *figures, " ".join(numbers))
        if found.error:
            errors.append(f"{name}: {found.error}")
    states = Counter(found.state for found in statuses.values())
    if "waiting" in states:  # a run that has started has its setup's warnings too
        for setup in sorted([*home.glob("setups/*"), *home.glob("*/setups/*")]):
            for message in read_warnings(setup):
                jobs_by_warning[message].append(str(setup))
            error = RunFolder(setup).last_error()
            if error:
                errors.append(f"{setup}: {error}")

    console = Console(width=None if sys.stdout.isatty() else 1000)  # a file gets one line for each run
    if watch:
        console.clear()
    console.print(table)
    print(", ".join(f"{count} {state}" for state, count in states.items()))
    for number, (message, names) in enumerate(jobs_by_warning.items(), 1):
        print(f"\nWarning #{number}, from {_first_few(names)}: {message}")
    for change, names in runs_by_change.items():
        print(f"\nChanged since {_first_few(names)} trained: {printable(change)}")
    for error in errors:
        print(f"\n{printable(error)}")
    sys.stdout.flush()
    return set(states)


def _first_few(names: list[str]) -> str:
    text = ", ".join(names[:_MAX_NAMED])
    return f"{text} and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else text


def _short_name(run: Path, home: Path) -> str:
    return "/".join(part for part in run.relative_to(home).parts if part != "runs") or str(run)
