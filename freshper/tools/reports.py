"""Connects the report to the project's folders."""

from pathlib import Path

from freshper.config.study import FIGURES, RESULTS, results_folder
from freshper.errors import UserError, choose
from freshper.report import collect, draw, page_file
from freshper.report.effort import EFFORTS


def report_study(name_or_folder: str, against: str = "iterations") -> str:
    folder = results_folder(name_or_folder)
    if (folder / "runs").is_dir():
        collect(folder)
    return _drawn(folder, against)


def redraw_published(against: str = "iterations") -> str:
    folders = [curves.parent for curves in sorted(RESULTS.glob("published/*/curves.csv"))]
    if not folders:
        raise UserError(f"{RESULTS}/published holds no curves. Run this in a clone of the project.")
    return "\n\n".join(_drawn(folder, against) for folder in folders)


def _drawn(folder: Path, against: str) -> str:
    """Figures go to the same place under paper_figures/ as the study has under results/."""
    named = folder.resolve() if folder.name in ("", "..") else folder
    home = next((parent for parent in named.parents if parent.name == RESULTS.name), None)
    figures = home.parent / FIGURES / named.relative_to(home) if home else folder / "figures"
    if (against := choose("axis", against, EFFORTS)) != "iterations":
        figures /= f"against_{against}"
    figures.mkdir(parents=True, exist_ok=True)
    table = draw(folder, figures, against)
    places = f"Report:  {page_file(folder, against)}\nTables:  {folder / 'tables'}\nFigures: {figures}"
    return f"{table}\n\n{places}"
