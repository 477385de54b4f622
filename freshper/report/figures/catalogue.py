"""The figures that any study may have, and the writing of them all."""

from collections.abc import Callable, Sequence
from pathlib import Path

from freshper.report.effort import Effort
from freshper.report.figures.arms import further_pages, paper_pages, remaining_page
from freshper.report.figures.evaluation import NAMED_BY_THE_EVALUATION, evaluation_pages
from freshper.report.figures.gains import gains_page
from freshper.report.figures.layout import save_figure
from freshper.report.figures.pages import Page
from freshper.report.figures.staleness import staleness_page
from freshper.report.figures.sweeps import NAMED_BY_THE_SWEEP, sweep_pages
from freshper.report.study import Setting

FIGURES: dict[str, Callable[[Sequence[Setting]], Page]] = {
    "gains": gains_page,
    "staleness": staleness_page,
}
"""Those besides the learning curves, by the name of their files. One without results is not drawn."""


def write_figures(settings: Sequence[Setting], folder: Path, against: Effort) -> dict[Path, Page]:
    """Return the pages that had something to show, by their PNG file."""
    pages = paper_pages(settings, against)
    pages |= further_pages(settings, pages.values(), against) | sweep_pages(settings, against)
    pages["other_arms"] = remaining_page(settings, pages.values(), against)
    pages |= evaluation_pages(settings, against)
    pages |= {name: page_of(settings) for name, page_of in FIGURES.items()}
    for start in (*NAMED_BY_THE_SWEEP, *NAMED_BY_THE_EVALUATION):
        for earlier in folder.glob(f"{start}*.png"):
            pages.setdefault(earlier.stem, Page([], ""))
    drawn = {}
    for name, page in pages.items():
        paths = [folder / f"{name}.pdf", folder / f"{name}.png"]
        if any(panel.has_results for panel in page.panels):
            save_figure(page, paths)
            drawn[paths[1]] = page
        else:
            for path in paths:
                path.unlink(missing_ok=True)
    return drawn
