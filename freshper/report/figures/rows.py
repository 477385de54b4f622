"""Panels with a named row for each arm, which stay legible however many arms there are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from freshper.report.figures.panels import Panel
from freshper.report.statistics import Estimate

LONGEST_NAME = 44


@dataclass(frozen=True)
class Rows(Panel):
    """Its `arms` run from the top down."""

    def name_rows(self, axes: Axes, label: str) -> None:
        names = self.row_names()
        axes.tick_params(axis="y", labelsize=6.5, pad=2)
        axes.grid(False, axis="y")
        axes.set_yticks(range(len(names)), names)
        axes.set(ylim=(len(names) - 0.4, -0.6), xlabel=label, ylabel="Method")

        axes.xaxis.set_major_locator(MaxNLocator(3, min_n_ticks=2, steps=[1, 2, 5, 10]))

    def draw_estimates(
        self, axes: Axes, values: Sequence[Estimate], offset: float = 0, *, hollow: bool = False
    ) -> None:
        rows, colours = np.arange(len(values)) + offset, [arm.style.colour for arm in self.arms]
        means = np.array([value.mean for value in values])
        margins = np.array([value.margin or 0 for value in values])
        axes.hlines(rows, means - margins, means + margins, colours, linewidth=0.5 if hollow else 1.1)
        faces = "white" if hollow else colours
        axes.scatter(means, rows, 7 if hollow else 12, faces, edgecolors=colours, linewidths=0.6, zorder=3)


def shortened(name: str) -> str:
    """Both ends are kept, since arms of one method differ at the end."""
    half = LONGEST_NAME // 2
    return name if len(name) <= LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"
