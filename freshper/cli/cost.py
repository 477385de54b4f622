"""`freshper cost`: what a study will cost, by its rehearsal."""

from typing import Annotated

from typer import Argument, Option


def cost(
    rehearsal: Annotated[str, Argument(help="A rehearsal's name or its results folder.")] = "rehearsal",
    of: Annotated[str, Option(help="The name or file of the study that it rehearses.")] = "paper",
) -> None:
    """Project a study's GPU-hours, disk and job sizes from the finished runs of its rehearsal."""
    from freshper.config.study import Study, results_folder
    from freshper.preflight.costs.tables import write_costs

    print(write_costs(results_folder(rehearsal), Study.load(of)))
