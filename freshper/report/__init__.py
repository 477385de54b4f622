"""From the files that runs wrote to tables and figures. It knows those files, not the trainer."""

from pathlib import Path

from freshper.errors import choose
from freshper.report.effort import EFFORTS
from freshper.report.figures.catalogue import write_figures
from freshper.report.stored.collection import collect
from freshper.report.stored.loading import load_study
from freshper.report.tables.results import write_tables

__all__ = ["collect", "draw"]


def draw(study_folder: Path, figures_folder: Path, against: str = "iterations") -> str:
    """Write tables and figures from the study's CSV files alone; return the main table as text.

    Learning curves go `against` iterations, episodes, updates, tokens, compute or seconds.
    """
    effort = EFFORTS[choose("axis", against, EFFORTS)]
    settings = load_study(study_folder)
    main_table = write_tables(settings, study_folder / "tables")
    write_figures(settings, figures_folder, effort)
    return main_table
