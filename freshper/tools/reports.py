"""Connects the report to the project's folders."""

from pathlib import Path

from freshper.config.study import FIGURES, RESULTS, results_folder
from freshper.errors import UserError
from freshper.report import collect, draw


def report_study(name_or_folder: str) -> str:
    folder = results_folder(name_or_folder)
    if (folder / "runs").is_dir():
        collect(folder)
    return _drawn(folder)


def redraw_published() -> str:
    folders = [curves.parent for curves in sorted(RESULTS.glob("published/*/curves.csv"))]
    if not folders:
        raise UserError(f"{RESULTS}/published holds no curves. Run this in a clone of the project.")
    return "\n\n".join(map(_drawn, folders))


def _drawn(folder: Path) -> str:
    """Figures go to the same place under paper_figures/ as the study has under results/."""
    named = folder.resolve() if folder.name in ("", "..") else folder
    home = next((parent for parent in named.parents if parent.name == RESULTS.name), None)
    figures = home.parent / FIGURES / named.relative_to(home) if home else folder / "figures"
    figures.mkdir(parents=True, exist_ok=True)
    return f"{draw(folder, figures)}\n\nTables:  {folder / 'tables'}\nFigures: {figures}"
