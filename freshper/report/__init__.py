"""From the files that runs wrote to tables and figures. It knows those files, not the trainer."""

from pathlib import Path

from freshper.errors import choose
from freshper.report.claims.catalogue import CLAIMS
from freshper.report.effort import EFFORTS
from freshper.report.figures.catalogue import write_figures
from freshper.report.page.writing import write_page
from freshper.report.stored.collection import collect
from freshper.report.stored.loading import load_study
from freshper.report.tables.catalogue import write_tables
from freshper.report.tables.markup import as_text

__all__ = ["collect", "draw"]


def draw(study_folder: Path, figures_folder: Path, against: str = "iterations") -> str:
    """Write a study's tables, figures and `report.html`, and return its main table as text.

    It reads only the files that `collect` wrote into `study_folder`, so the runs need not be there. Tables
    and the page go to `study_folder`, and figures to `figures_folder`. Learning curves are drawn `against`
    iterations, episodes, updates, tokens, compute, total_compute or seconds. Damaged files, and runs that
    cannot be compared, raise `UserError`.

    Example:
        print(draw(Path("results/quick"), Path("paper_figures/quick"), against="episodes"))
    """
    against = choose("axis", against, EFFORTS)
    settings = load_study(study_folder)
    assessments = [claim.assess(settings) for claim in CLAIMS]
    tables = write_tables(settings, assessments, study_folder / "tables")
    figures = write_figures(settings, figures_folder, EFFORTS[against])
    write_page(page_file(study_folder, against), settings, assessments, tables, figures)
    return as_text(tables["main"])


def page_file(study_folder: Path, against: str) -> Path:
    return study_folder / ("report.html" if against == "iterations" else f"report_against_{against}.html")
