"""The table and the figure that set one study beside another."""

from pathlib import Path

from freshper.report.figures.catalogue import write_pages
from freshper.report.figures.prediction import prediction_page
from freshper.report.prediction import prediction
from freshper.report.tables.catalogue import write_tables
from freshper.report.tables.markup import as_text
from freshper.report.tables.prediction import prediction_table


def draw_beside(study_folder: Path, other_folder: Path, folder: Path) -> str:
    """Write only into `folder`, and return the table as text."""
    found = prediction(other_folder, study_folder)
    write_pages({"prediction": prediction_page(found)}, folder)
    is_rehearsal = any(side.settings[0].is_rehearsal for side in found)
    tables = write_tables({"gains": prediction_table(found)}, folder, is_rehearsal=is_rehearsal)
    return as_text(tables["gains"])
