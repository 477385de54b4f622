"""`freshper status`: a table of the runs' states, with their warnings and errors below it."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Argument

from freshper.alarms import read_warnings
from freshper.config.study import RESULTS, results_folder
from freshper.errors import UserError
from freshper.runs.folder import RunFolder
from freshper.workflow.status import status_of as status_of  # MOVED

# Where the runs are, seen from a run's folder, from a study's, and from that of all studies.
_RUN_PATTERNS = (".", "runs/*/*/*", "trials/*/*/*", "*/runs/*/*/*", "*/trials/*/*/*")
_MAX_NAMED = 3  # of the jobs that gave one warning. The table marks all runs that gave it


def status(
    study: Annotated[str | None, Argument(help="A study's name or folder, or a run's.")] = None,
) -> None:
    """Show each run's state, progress, time left, warnings and last error."""
    home = results_folder(study) if study else RESULTS
    runs = sorted(spec.parent for pattern in _RUN_PATTERNS for spec in home.glob(f"{pattern}/spec.yaml"))
    if not runs:
        raise UserError(f"{home} holds no runs. Start a study with snakemake, or name a run's folder.")

    table = Table("Run", "State", "Iterations", "Time left", "Warnings", box=None)
    table.columns[0].overflow = "fold"
    states = Counter[str]()
    jobs_by_warning: dict[str, list[str]] = defaultdict(list)
    errors = []
    for run in runs:
        name, found, warnings = _short_name(run, home), status_of(RunFolder(run)), read_warnings(run)
        for message in warnings:
            jobs_by_warning[message].append(name)
        numbers = [f"#{number}" for number, message in enumerate(jobs_by_warning, 1) if message in warnings]
        table.add_row(Text(name), found.state, found.progress, found.time_left, " ".join(numbers))
        states[found.state] += 1
        if found.error:
            errors.append(f"{name}: {found.error}")
    if "waiting" in states:  # a run that has started has its setup's warnings too
        for setup in sorted([*home.glob("setups/*"), *home.glob("*/setups/*")]):
            for message in read_warnings(setup):
                jobs_by_warning[message].append(str(setup))
            error = RunFolder(setup).last_error()
            if error:
                errors.append(f"{setup}: {error}")

    Console().print(table)
    print(", ".join(f"{count} {state}" for state, count in states.items()))
    for number, (message, names) in enumerate(jobs_by_warning.items(), 1):
        sources = ", ".join(names[:_MAX_NAMED])
        if len(names) > _MAX_NAMED:
            sources += f" and {len(names) - _MAX_NAMED} more"
        print(f"\nWarning #{number}, from {sources}: {message}")
    for error in errors:
        print(f"\n{error}")


def _short_name(run: Path, home: Path) -> str:
    return "/".join(part for part in run.relative_to(home).parts if part != "runs") or str(run)


show_status = status  # MOVED
