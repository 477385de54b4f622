"""One setting's learning curves on one pair of axes."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.ticker import MaxNLocator

from freshper.report.methods import METHODS
from freshper.report.statistics import SEEDS_FOR_INTERVAL, margin
from freshper.report.study import Arm, Setting

DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)))
MARKERS_PER_CURVE = 6


class Stroke(NamedTuple):
    """Named as matplotlib names them."""

    color: str
    marker: str
    linestyle: Any = "-"
    linewidth: float = 1.2
    markersize: float = 3.6
    markeredgewidth: float = 0


@dataclass(frozen=True)
class Panel:
    setting: Setting
    arms: list[Arm]

    @property
    def has_results(self) -> bool:
        return any(arm.curves for arm in self.arms)

    def strokes(self) -> dict[str, Stroke]:
        """A label and a stroke per arm. Several τ of a method run from a light to a dark shade of it."""
        strokes = {}
        for arm in self.arms:
            look, sweep = METHODS[arm.method], self._sweep(arm)
            if len(sweep) == 1:
                strokes[arm.name] = Stroke(look.colour, look.marker)
            else:
                rank = sweep.index(arm.tau)
                shade = _shade(look.colour, rank, len(sweep))
                strokes[f"τ={arm.tau_text}"] = Stroke(shade, "", DASHES[rank % len(DASHES)], linewidth=1.4)
        return strokes

    def notes(self) -> list[str]:
        """What the legend leaves unsaid: τ with its unit, and the arms that lack seeds."""
        unfinished = defaultdict(list)
        for arm, label in zip(self.arms, self.strokes(), strict=True):
            if arm.is_unfinished and self.has_results:
                unfinished[f"{len(arm.curves)}/{arm.planned_seeds}"].append(label)
        counts = [f"{count} seeds: {', '.join(labels)}" for count, labels in sorted(unfinished.items())]
        return [self._tau_note(), *counts]

    def _tau_note(self) -> str:
        unit, decaying = self.setting.spec.age_unit, [arm for arm in self.arms if arm.tau]
        if not decaying:
            return ""
        if len(self._sweep(decaying[0])) > 1:
            return f"{decaying[0].name}, τ in {unit}"
        if len({arm.tau for arm in decaying}) == 1:
            return f"τ = {decaying[0].tau_text} {unit}"
        return f"τ in {unit}: " + ", ".join(f"{arm.name} {arm.tau_text}" for arm in decaying)

    def _sweep(self, arm: Arm) -> list[float | None]:
        return [other.tau for other in self.arms if other.method == arm.method]


def draw_panel(axes: Axes, panel: Panel) -> None:
    spec = panel.setting.spec
    for arm, stroke in zip(panel.arms, panel.strokes().values(), strict=True):
        if arm.curves:
            _draw_arm(axes, arm, spec.metric, stroke)
    axes.set(xlabel="Iteration", ylabel=f"{spec.eval_split} {spec.metric}".capitalize())
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(6, min_n_ticks=3, steps=[1, 2, 5, 10]))
    if not panel.has_results:
        axes.text(0.5, 0.5, "No finished run", transform=axes.transAxes, ha="center", color="0.3")
        axes.set(xticks=[], yticks=[])


def _draw_arm(axes: Axes, arm: Arm, metric: str, stroke: Stroke) -> None:
    iterations = [point.iteration for point in next(iter(arm.curves.values()))]
    values = arm.values(metric, arm.curves)
    mean = values.mean(axis=0)
    axes.plot(iterations, mean, markevery=math.ceil(len(iterations) / MARKERS_PER_CURVE), **stroke._asdict())
    if len(values) == 1:
        return
    if len(values) >= SEEDS_FOR_INTERVAL:
        band = np.array([mean - margin(values), mean + margin(values)])
    else:
        band = np.sort(values, axis=0)
    low, high = band.clip(0, 1) if metric == "success" else band
    axes.fill_between(iterations, low, high, color=stroke.color, alpha=0.12, linewidth=0)


def _shade(colour: str, rank: int, shades: int) -> str:
    """The first is mixed with white and the last with black, the more so the more shades there are."""
    depth = 2 * rank / (shades - 1) - 1
    share = abs(depth) * min(0.5, 0.1 + 0.1 * shades)
    red, green, blue = ((1 - share) * part + share * (depth < 0) for part in to_rgb(colour))
    return to_hex((red, green, blue))
