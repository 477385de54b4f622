"""Sets two arms of a study against each other."""

from typing import Annotated

from typer import Argument, Option

from freshper.cli.report import collected
from freshper.io import locked
from freshper.report.effort import EFFORTS, effort_for
from freshper.report.leaderboard.differences import find_pairs
from freshper.report.tables.differences import comparison_table
from freshper.report.tables.markup import as_text
from freshper.results.loading import load_study


def compare(
    study: Annotated[str, Argument(help="A study's name or its results folder, such as published/mini.")],
    arm: Annotated[str, Argument(help="A method, with any values in quotes: 'freshper tau=10'.")],
    other: Annotated[str, Argument(help="The arm to subtract from it.")],
    equal: Annotated[str, Option(help=f"What both have spent alike: {', '.join(EFFORTS)}.")] = "episodes",
) -> None:
    """Print one arm minus another, paired by seed, with its 95% interval."""
    with locked(folder := collected(study)):
        settings = load_study(folder)
    print(as_text(comparison_table(find_pairs(settings, arm, other), effort_for(settings, equal, "budget"))))
