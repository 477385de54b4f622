"""One setting's learning curves on one pair of axes."""

import math
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from freshper.report.arm import Arm, grouped, varied_keys
from freshper.report.effort import Effort
from freshper.report.figures.panels import (
    DASHES,
    Panel,
    Stroke,
    label_values,
    lacking_seeds,
    marked_stroke,
    shade,
    tau_note,
)
from freshper.report.statistics import band
from freshper.report.values import spelled

MARKERS_PER_CURVE = 6


@dataclass(frozen=True)
class Curves(Panel):
    """The arms of one method differ either in τ or in swept values."""

    against: Effort
    reference: Arm | None = None
    """Of a sweep of τ. The legend leaves out its value, so that settings with other defaults can share it."""

    @property
    def measure(self) -> str:
        return self.setting.spec.metric

    @property
    def axis_label(self) -> str:
        return self.setting.metric_name.capitalize()

    def strokes(self) -> dict[str, Stroke]:
        """A label and a stroke per arm. Several arms of a method run from a light to a dark shade of it."""
        strokes = {}
        for arms in self.by_method():
            keys = varied_keys(arms)
            if len(arms) == 1:
                strokes[arms[0].name] = marked_stroke(arms[0])
                continue
            for rank, arm in enumerate(arms):
                label = spelled({key: arm.swept[key] for key in keys}) or f"τ={arm.tau_text}"
                label = "Reference τ" if arm is self.reference else label
                colour, dashes = shade(arm.style.colour, rank, len(arms)), DASHES[rank % len(DASHES)]
                strokes[f"{arm.name}, {label}" if keys else label] = Stroke(colour, "", dashes, linewidth=1.4)
        return strokes

    def notes(self) -> list[str]:
        """What the legend leaves unsaid: τ with its unit, swept values, and the arms that lack seeds."""
        notes = [*super().notes(), tau_note(self.arms)]
        if self.reference:
            notes.append(f"Reference τ = {self.reference.tau_text}")
        for arms in self.by_method():
            first = arms[0]
            if held := first.changes if len(arms) == 1 else first.swept_without(*varied_keys(arms)):
                notes.append(f"{first.name}: {spelled(held)}")
        return notes + ([*lacking_seeds(self._labelled()), *self._hidden()] if self.has_results else [])

    def draw(self, axes: Axes) -> None:
        strokes = self.strokes()
        for label, arm in self._labelled().items():
            if arm.curves:
                self._draw_arm(axes, arm, strokes[label])
        label_values(axes, self.axis_label)
        if self.measure != "score" and axes.dataLim.height == 0:
            axes.set_ylim(-0.05, 1.05)  # or a flat line at 0 would get ticks at negative rates
        axes.set_xlabel(self.against.label)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))

    def _draw_arm(self, axes: Axes, arm: Arm, stroke: Stroke) -> None:
        spent, values = self.against.spent(arm), self._values(arm)
        every = math.ceil(len(spent) / MARKERS_PER_CURVE)
        axes.plot(spent, values.mean(axis=0), markevery=every, **stroke._asdict())
        if len(values) > 1:
            ends = band(values, self.measure)
            axes.fill_between(spent, *ends, color=stroke.color, alpha=0.12, linewidth=0)

    def _values(self, arm: Arm) -> np.ndarray:
        return arm.values(self.setting.column(self.measure), arm.curves)

    def _hidden(self) -> list[str]:
        """In a short run, one curve can lie exactly on another."""
        finished = {arm: label for label, arm in self._labelled().items() if arm.curves}
        alike = grouped(
            finished, lambda arm: [self.against.spent(arm).tolist(), self._values(arm).mean(axis=0).tolist()]
        )
        if len(alike) == 1 < len(finished):
            return ["All curves coincide"]
        return [
            f"Coinciding: {', '.join(map(finished.__getitem__, arms))}" for arms in alike if len(arms) > 1
        ]

    def by_method(self) -> list[list[Arm]]:
        return grouped(self.arms, lambda arm: arm.method)

    def _labelled(self) -> dict[str, Arm]:
        return dict(zip(self.strokes(), (arm for arms in self.by_method() for arm in arms), strict=True))
