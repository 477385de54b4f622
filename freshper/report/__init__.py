"""From the files that runs wrote to tables and figures. It knows those files, not the trainer."""

from pathlib import Path

from freshper.report.collection import collect
from freshper.report.figures import write_figures
from freshper.report.study import load_study
from freshper.report.tables import write_tables

__all__ = ["collect", "draw"]


def draw(study_folder: Path, figures_folder: Path) -> str:
    """Write tables and figures from `runs.csv` and `curves.csv` alone; return the main table as text."""
    settings = load_study(study_folder)
    main_table = write_tables(settings, study_folder / "tables")
    write_figures(settings, figures_folder)
    return main_table
