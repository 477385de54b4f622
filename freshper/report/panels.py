"""One setting's learning curves on one pair of axes."""

import math
import textwrap
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.lines import Line2D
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
    markersize: float = 3.2
    markeredgewidth: float = 0


@dataclass(frozen=True)
class Panel:
    setting: Setting
    arms: list[Arm]

    def strokes(self) -> dict[str, Stroke]:
        """A label and a stroke per arm. Several τ of a method run from a light to a dark shade of it."""
        strokes = {}
        for arm in self.arms:
            look, sweep = METHODS[arm.method], self._sweep(arm)
            if len(sweep) == 1:
                strokes[arm.name] = Stroke(look.colour, look.marker)
            else:
                rank = sweep.index(arm.tau)
                shade = _shade(look.colour, 2 * rank / (len(sweep) - 1) - 1, len(sweep))
                label = f"τ = {arm.tau_text}" if rank else f"{arm.name}, τ = {arm.tau_text}"
                strokes[label] = Stroke(shade, "", DASHES[rank % len(DASHES)], linewidth=1.4)
        return strokes

    def tau_note(self) -> str:
        """The τ that the legend leaves unsaid, and the unit."""
        unit, decaying = self.setting.spec.age_unit, [arm for arm in self.arms if arm.tau]
        if not decaying:
            return ""
        if len(self._sweep(decaying[0])) > 1:
            return f"τ in {unit}"
        if len({arm.tau for arm in decaying}) == 1:
            return f"τ = {decaying[0].tau_text} {unit}"
        return f"τ in {unit}: " + ", ".join(f"{arm.name} {arm.tau_text}" for arm in decaying)

    def unfinished_note(self) -> str:
        names = defaultdict(list)
        for arm, label in zip(self.arms, self.strokes(), strict=True):
            if arm.is_unfinished:
                names[f"{len(arm.curves)}/{arm.planned_seeds}"].append(label.replace(" = ", "="))
        return "; ".join(f"{count} seeds: {', '.join(labels)}" for count, labels in sorted(names.items()))

    def _sweep(self, arm: Arm) -> list[float | None]:
        return [other.tau for other in self.arms if other.method == arm.method]


def draw_panel(axes: Axes, panel: Panel, letters: int) -> None:
    """`letters` is the number of small letters that fit across the panel."""
    spec, has_results = panel.setting.spec, any(arm.curves for arm in panel.arms)
    for arm, stroke in zip(panel.arms, panel.strokes().values(), strict=True):
        if arm.curves:
            _draw_arm(axes, arm, spec.metric, stroke)
    if not has_results:
        axes.text(0.5, 0.5, "No finished run", transform=axes.transAxes, ha="center", color="0.3")
        axes.set(xlim=(0, max(spec.iterations, 1)), yticks=[])
        axes.grid(visible=False)
    else:
        axes.locator_params(axis="y", nbins=5)
    axes.set(xlabel="Iteration", ylabel=f"{spec.eval_split} {spec.metric}".capitalize())
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))

    notes = [panel.tau_note(), panel.unfinished_note() if has_results else ""]
    lines = [line for note in notes for line in textwrap.wrap(note, letters - 7, break_on_hyphens=False)]
    subtitle = axes.set_title("\n".join(lines) or " ", loc="left", fontsize=6.5, color="0.3", pad=4)
    title = textwrap.fill(panel.setting.title, int(0.65 * letters))
    axes.annotate(title, (0, 1), (0, 2), subtitle, "offset points", va="bottom", fontweight="bold")


def legend_of(strokes: dict[str, Stroke], letters: int) -> dict[str, Any]:
    """Arguments for a legend in as few rows as fit the width."""
    rows = math.ceil(1.15 * sum(len(label) + 8 for label in strokes) / letters)
    handles = [Line2D([], [], label=label, **stroke._asdict()) for label, stroke in strokes.items()]
    return {"handles": handles, "ncols": math.ceil(len(handles) / rows), "handlelength": 2.4}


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


def _shade(colour: str, depth: float, shades: int) -> str:
    """Mix towards white for a `depth` of −1 and towards black for 1; further when there are more shades."""
    share = abs(depth) * min(0.55, 0.1 + 0.1 * shades)
    red, green, blue = ((1 - share) * part + share * (depth < 0) for part in to_rgb(colour))
    return to_hex((red, green, blue))
