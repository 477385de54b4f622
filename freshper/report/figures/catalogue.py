"""The figures that any study may have, and the writing of them all."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from freshper.report.effort import Effort
from freshper.report.figures.arms import further_pages, paper_pages, remaining_page
from freshper.report.figures.decay import decay_page
from freshper.report.figures.evaluation import NAMED_BY_THE_EVALUATION, evaluation_pages
from freshper.report.figures.gains import gains_page
from freshper.report.figures.layout import save_figure
from freshper.report.figures.leaderboard import leaderboard_page
from freshper.report.figures.pages import Page
from freshper.report.figures.staleness import staleness_page
from freshper.report.figures.sweeps import NAMED_BY_THE_SWEEP, sweep_pages
from freshper.report.leaderboard.rankings import Board
from freshper.report.study import Setting
from freshper.report.tables.latex import is_figure

FIGURES: dict[str, Callable[[Sequence[Setting]], Page]] = {
    "gains": gains_page,
    "staleness": staleness_page,
    "decay": decay_page,
}
"""Those besides the learning curves, by the name of their files. One without results is not drawn."""
TITLES = {
    "gains": "Gains over on-policy training",
    "text": "Text settings",
    "vision": "Vision settings",
    "controls": "Control settings",
    "tau": "The decay constant τ",
    "importance_weights": "Importance weights",
    "control_methods": "Controls for what helps: more updates, old data or freshness",
    "other_methods": "Other ways to reuse episodes",
    "tau_other_settings": "τ in the other settings",
    "tau_other_values": "Other values of τ",
    "importance_weights_other": "Importance weights at other τ and in other settings",
    "other_arms": "The remaining arms",
    "compute": "FIFO against compute",
    "window": "RT-PG's window",
    "staleness": "KL and ESS against age",
    "decay": "Where decay helps",
}


def write_figures(
    settings: Sequence[Setting], boards: Sequence[Board], folder: Path, against: Effort
) -> dict[Path, Page]:
    """Return the pages that had something to show, by their PNG file."""
    pages = paper_pages(settings, against)
    pages |= further_pages(settings, pages.values(), against) | sweep_pages(settings, against)
    pages["other_arms"] = remaining_page(settings, pages.values(), against)
    pages |= evaluation_pages(settings, against)
    pages |= {name: page_of(settings) for name, page_of in FIGURES.items()}
    pages = {"ranks": leaderboard_page(boards)} | pages
    for start in (*NAMED_BY_THE_SWEEP, *NAMED_BY_THE_EVALUATION):
        for earlier in folder.glob(f"{start}*.png"):
            pages.setdefault(earlier.stem, Page([], ""))
    return write_pages(pages, folder)


def write_pages(pages: Mapping[str, Page], folder: Path) -> dict[Path, Page]:
    """An earlier copy of a page that has nothing to show is removed, but no file of the user's."""
    drawn = {}
    for name, page in pages.items():
        png = folder / f"{name}.png"
        if any(panel.has_results for panel in page.panels):
            title = page.title or TITLES.get(name) or name.replace("_", " ").capitalize()
            drawn[png] = replace(page, title=title)
            save_figure(drawn[png], png)
        elif _was_drawn_by_us(png):
            for suffix in (".png", ".pdf", ".tex"):
                png.with_suffix(suffix).unlink(missing_ok=True)
    return drawn


def _was_drawn_by_us(png: Path) -> bool:
    caption = png.with_suffix(".tex")
    return caption.is_file() and is_figure(caption.read_text(encoding="utf-8", errors="replace"), png.stem)
