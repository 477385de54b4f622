"""Final scores over a sweep: a heat map for two keys, and points with intervals along one."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.typing import ColorType

from freshper.report.arm import Arm, grouped, values_of
from freshper.report.figures.cells import WORSE_TO_BETTER, draw_cell, frame_cells
from freshper.report.figures.panels import Panel, Stroke, label_values, lacking_seeds
from freshper.report.methods import BASELINE
from freshper.report.numbers import ABSENT, interval, places_for
from freshper.report.statistics import band, summaries
from freshper.report.study import Setting
from freshper.report.values import shown, spelled, with_values
from freshper.swept import short_key

TAU = "τ"  # to a heat map, one more swept key
AXIS_LABELS = {
    "capacity": "Buffer size (episodes)",
    "replay_ratio": "Updates per episode",
    "priority": "Base priority",
    "backbone": "Backbone",
    "window": "Window (batches)",
}
MARKERS = "osD^vP"


def _axis_label(key: str) -> str:
    return AXIS_LABELS.get(key, short_key(key))


def _tail(value: str, letters: int) -> str:
    text = shown(value)
    return text if len(text) <= letters else f"…{text[len(text) - letters + 1 :]}"


def final(setting: Setting, arm: Arm) -> float:
    return summaries(arm, setting.spec.metric)["final"].mean


def lead(setting: Setting, arm: Arm) -> float:
    """Of a finished arm over on-policy or, where that is missing, over the mean of its method's arms."""
    baseline = setting.baseline_of(arm)
    references = [baseline] if baseline and baseline.curves and arm.method != BASELINE else []
    references = references or [other for other in setting.arms_of(arm.method) if other.curves]
    return final(setting, arm) - float(np.mean([final(setting, other) for other in references]))


@dataclass(frozen=True)
class HeatMap(Panel):
    across: str
    up: str
    largest_lead: float  # gets the deepest colour, in all panels of a metric

    def notes(self) -> list[str]:
        first = self.arms[0]
        value = "in" if TAU in (self.across, self.up) else f"= {first.tau_text}"
        tau = f", τ {value} {self.setting.age_unit}" if first.tau else ""
        held = with_values(first.name, first.swept_without(self.across, self.up, TAU))
        return [*super().notes(), f"{held}{tau}: {self.setting.metric_name}"]

    def draw(self, axes: Axes) -> None:
        columns, rows = values_of(self.arms, self.across), values_of(self.arms, self.up)
        cells = {(columns.index(a.swept[self.across]), rows.index(a.swept[self.up])): a for a in self.arms}
        colours = Normalize(-self.largest_lead, self.largest_lead)
        for (x, y), arm in cells.items():
            colour = WORSE_TO_BETTER(0.5 if not arm.curves else float(colours(lead(self.setting, arm))))
            self._draw_cell(axes, arm, x, y, colour, len(columns))
        references = self._references(cells) if self.arms[0].method != BASELINE else {}
        for x, arm in sorted(references.items()):  # a fixed order, so that a redraw gives the same pixels
            self._draw_cell(axes, arm, x, -1, "0.92", len(columns))
        below = ["On-policy"] * bool(references)
        across = [_tail(value, max(6, 40 // len(columns))) for value in columns]
        up = [*below, *(_tail(value, 9) for value in rows)]
        frame_cells(axes, dict(enumerate(across)), dict(enumerate(up, -len(below))))
        axes.set(xlabel=_axis_label(self.across), ylabel=_axis_label(self.up))

    def _references(self, cells: dict[tuple[int, int], Arm]) -> dict[int, Arm]:
        """On-policy, as one more row. `across` is the key that it depends on, if there is one."""
        baselines = {(x, self.setting.baseline_of(arm)) for (x, _), arm in cells.items()}
        if len(baselines) > len({x for x, _ in cells}):  # it depends on both keys, and has a map of its own
            return {}
        return {x: baseline for x, baseline in baselines if baseline}

    def _draw_cell(self, axes: Axes, arm: Arm, x: int, y: int, colour: ColorType, columns: int) -> None:
        lines = [ABSENT]
        if arm.curves:
            score = summaries(arm, self.setting.spec.metric)["final"]
            places = 3 if self.setting.spec.metric == "success" else min(2, places_for([score]))
            lines = interval(score, places).replace("±", " ±").split()
        lines += [f"{arm.seeds_text} seeds"] * arm.is_unfinished
        draw_cell(axes, (x, y), lines, colour, min(6.5, 32 / columns))


@dataclass(frozen=True)
class Finals(Panel):
    """A row of points along `key` for each combination of the other swept values."""

    key: str

    def strokes(self) -> dict[str, Stroke]:
        strokes = {}
        for rank, (label, arms) in enumerate(self._lines().items()):
            strokes[label] = Stroke(
                arms[0].style.colour, MARKERS[rank % len(MARKERS)], "none", markersize=4.5
            )
        return strokes

    def notes(self) -> list[str]:
        return super().notes() + lacking_seeds({spelled(arm.swept): arm for arm in self.arms})

    def draw(self, axes: Axes) -> None:
        metric, ticks = self.setting.spec.metric, values_of(self.arms, self.key)
        for arms, stroke in zip(self._lines().values(), self.strokes().values(), strict=True):
            for arm in (arm for arm in arms if arm.curves):
                beside = [other for other in self.arms if other.swept[self.key] == arm.swept[self.key]]
                x = ticks.index(arm.swept[self.key]) + 0.6 * ((beside.index(arm) + 0.5) / len(beside) - 0.5)
                finals = arm.values(metric, arm.curves)[:, -1]
                axes.plot(x, finals.mean(), **stroke._asdict())
                axes.vlines(x, *band(finals, metric), color=stroke.color, linewidth=0.8)
        for baseline in self.setting.beside_baseline(self.arms):
            if baseline.method == BASELINE and baseline.curves:
                axes.axhline(final(self.setting, baseline), color=baseline.style.colour, linewidth=0.8)
        axes.set_xticks(range(len(ticks)), map(shown, ticks))
        axes.set(xlim=(-0.5, len(ticks) - 0.5), xlabel=_axis_label(self.key))
        label_values(axes, f"Final {self.setting.metric_name}")

    def _lines(self) -> dict[str, list[Arm]]:
        lines = grouped(self.arms, lambda arm: arm.swept_without(self.key))
        return {spelled(arms[0].swept_without(self.key)) or arms[0].name: arms for arms in lines}
