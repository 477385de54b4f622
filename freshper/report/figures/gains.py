"""Each method's final success less on-policy's, seed by seed: the verdicts' effects at a glance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from freshper.report.figures.pages import Page
from freshper.report.figures.panels import lacking_seeds, tau_note
from freshper.report.figures.rows import Rows, shortened
from freshper.report.statistics import SEEDS_FOR_INTERVAL, estimate, gains_over_baseline
from freshper.report.study import Setting
from freshper.report.values import spelled

_BESIDE = 0.3  # from a mean to its seeds, in rows


def gains_page(settings: Sequence[Setting]) -> Page:
    choices = [(s, [arm for arm in s.main_arms() if len(gains_over_baseline(s, arm))]) for s in settings]
    return Page(
        [Gains(setting, arms) for setting, arms in choices if arms],
        "Final success less on-policy's, paired by seed. Marks: the mean. Dots: the seeds. "
        f"Bars: the Student-t 95% interval, from {SEEDS_FOR_INTERVAL} seeds up."
        " Each panel has its own scale.",
    )


@dataclass(frozen=True)
class Gains(Rows):
    """One arm of each method."""

    def row_names(self) -> list[str]:
        return [shortened(arm.name) for arm in self.arms]

    def notes(self) -> list[str]:
        changes = [f"{arm.name}: {spelled(arm.changes)}" for arm in self.arms if arm.changes]
        lacking = lacking_seeds({arm.name: arm for arm in self.arms})
        return [*super().notes(), tau_note(self.arms), *changes, *lacking]

    def draw(self, axes: Axes) -> None:
        axes.axvline(0, color="black", linewidth=0.8)
        gains = [gains_over_baseline(self.setting, arm) for arm in self.arms]
        self.draw_estimates(axes, [*map(estimate, gains)])
        rows = np.repeat(range(len(gains)), [*map(len, gains)])
        colours = [self.arms[row].style.colour for row in rows]
        axes.scatter(np.concatenate(gains), rows + _BESIDE, 3, colours, alpha=0.6, linewidths=0)
        self.name_rows(axes, f"Gain in {self.setting.spec.eval_split} success")
