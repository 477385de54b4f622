"""Sets two arms of a study against each other."""

from typing import Annotated

from typer import Argument, Option

from freshper.cli.report import AXES, collected
from freshper.io import locked


def compare(
    study: Annotated[str, Argument(help="A study's name or its results folder, such as published/mini.")],
    arm: Annotated[str, Argument(help="A method, with any values in quotes: 'freshper tau=10'.")],
    other: Annotated[str, Argument(help="The arm to subtract from it.")],
    equal: Annotated[str, Option(help=f"What both arms have spent equally: {', '.join(AXES)}.")] = "episodes",
) -> None:
    """Print one arm minus another, paired by seed, with its 95% interval."""
    # `freshper --help` does not wait for pandas.
    from freshper.analysis.differences import find_pairs
    from freshper.analysis.measures import cost_named
    from freshper.analysis.study import LoadedStudy
    from freshper.report.tables.comparisons import comparison_table
    from freshper.report.tables.markup import as_text

    folder = collected(study)
    with locked(folder):
        results = LoadedStudy(folder)
    print(as_text(comparison_table(find_pairs(results, arm, other), cost_named(results, equal, "budget"))))
