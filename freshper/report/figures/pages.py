"""A figure's panels with their caption."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from freshper.report.arm import Arm
from freshper.report.effort import Effort
from freshper.report.figures.curves import Curves
from freshper.report.figures.panels import Panel
from freshper.report.numbers import span
from freshper.report.statistics import SEEDS_FOR_INTERVAL
from freshper.report.study import REHEARSAL, Setting


@dataclass(frozen=True)
class Page:
    panels: Sequence[Panel]
    explanation: str
    columns: int | None = None  # left out: as many as suit the number of panels
    title: str = ""  # left out: the catalogue's, or else the name of its file

    @property
    def caption(self) -> str:
        scales = dict.fromkeys(panel.setting.spec.scale for panel in self.panels)
        unfinished = any(arm.is_unfinished for panel in self.panels for arm in panel.arms)
        return (
            f"{REHEARSAL} " * any(panel.setting.is_rehearsal for panel in self.panels)
            + f"Scale: {', '.join(scales)}. {self.explanation}"
            + " Unfinished runs are left out." * unfinished
        )


def ablation(choices: Sequence[tuple[Setting, list[Arm]]], against: Effort) -> list[Curves]:
    """Each set of arms beside on-policy. Nothing, until one of those arms has a finished run."""
    if not any(arm.curves for _, arms in choices for arm in arms):
        return []
    return [Curves(setting, setting.beside_baseline(arms), against) for setting, arms in choices if arms]


def curves_page(panels: Sequence[Panel], remark: str = "", columns: int | None = None) -> Page:
    efforts = dict.fromkeys(panel.against.caption for panel in panels if isinstance(panel, Curves))
    uneven = [panel.setting for panel in panels if panel.setting.ends_on_other_problems]
    titles = dict.fromkeys(s.title + f" ({s.test_set_title})" * bool(s.test_set) for s in uneven)
    last = f"The last point is on other problems than the rest in {', '.join(titles)}." * bool(titles)
    return Page(panels, " ".join(filter(None, [*_bands(panels), last, remark, *efforts])), columns)


def seed_counts(panels: Sequence[Panel]) -> list[int]:
    return sorted({len(arm.curves) for panel in panels for arm in panel.arms if arm.curves})


def seeds_text(counts: list[int]) -> str:
    return "one seed" if counts == [1] else f"{span(counts)} seeds"


def _bands(panels: Sequence[Panel]) -> Iterator[str]:
    counts = seed_counts(panels)
    if counts == [1]:
        yield "One seed, so no bands."
    elif counts:
        bands = ["Student-t 95% interval"] if counts[-1] >= SEEDS_FOR_INTERVAL else []
        bands += ["range of the two seeds" + " where only two ran" * (len(counts) > 1)] if 2 in counts else []
        yield f"Lines: mean of {seeds_text(counts)}. Bands: {', or '.join(bands)}."
