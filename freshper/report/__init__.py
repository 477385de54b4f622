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
    """Write tables, figures and `report.html` from what `collect` wrote; return the main table as text.

    Learning curves go `against` iterations, episodes, updates, tokens, compute or seconds.
    """
    against = choose("axis", against, EFFORTS)
    settings = load_study(study_folder)
    judged = [claim.judged(settings) for claim in CLAIMS]
    tables = write_tables(settings, judged, study_folder / "tables")
    figures = write_figures(settings, figures_folder, EFFORTS[against])
    write_page(page_file(study_folder, against), settings, judged, tables, figures)
    return as_text(tables["main"])


def page_file(study_folder: Path, against: str) -> Path:
    return study_folder / ("report.html" if against == "iterations" else f"report_against_{against}.html")
