"""The figures that any study may have, and the writing of them all."""

from collections.abc import Sequence
from pathlib import Path

from freshper.report.effort import Effort
from freshper.report.figures.arms import further_pages, paper_pages, remaining_page
from freshper.report.figures.evaluation import NAMED_BY_THE_EVALUATION, evaluation_pages
from freshper.report.figures.gains import gains_page
from freshper.report.figures.layout import save_figure
from freshper.report.figures.pages import Page
from freshper.report.figures.staleness import Divergence, SampleSize
from freshper.report.figures.sweeps import NAMED_BY_THE_SWEEP, sweep_pages
from freshper.report.study import FEWEST_DRAWS, Arm, Setting


def write_figures(settings: Sequence[Setting], folder: Path, against: Effort) -> dict[Path, Page]:
    """Return the pages that had something to show, by their PNG file."""
    pages = paper_pages(settings, against)
    pages |= further_pages(settings, pages.values(), against) | sweep_pages(settings, against)
    pages["other_arms"] = remaining_page(settings, pages.values(), against)
    pages |= evaluation_pages(settings, against)
    pages |= {"gains": gains_page(settings), "staleness": _staleness(settings)}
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


def _staleness(settings: Sequence[Setting]) -> Page:
    chosen = [(setting, [arm]) for setting in settings if (arm := _stalest(setting))]
    return Page(
        [kind(setting, arms) for setting, arms in chosen for kind in (Divergence, SampleSize)],
        "KL is of the current policy from the one at an episode's birth. Each line is one evaluation "
        "interval, with its seeds pooled. Dotted: the proportional line that fits it best. Dashed: the bound "
        f"that its KL sets on ESS/n. Few draws bias ESS/n upwards, so bins of under {FEWEST_DRAWS} are left "
        "out, as is age 0.",
        columns=2 if len(chosen) <= 3 else 4,
    )


def _stalest(setting: Setting) -> Arm | None:
    """The paper's method if it ran, and otherwise the arm that shows the widest range of ages."""
    main = [arm for arm in setting.main_arms() if arm.method == "freshper" and arm.usable_drifts]
    measured = main or [arm for arm in setting.arms if arm.usable_drifts]
    return max(measured, key=lambda arm: max(drift.age for drift in arm.usable_drifts), default=None)
