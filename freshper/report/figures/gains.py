"""Each method's final success less on-policy's, seed by seed: the verdicts' effects at a glance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from freshper.report.figures.pages import Page
from freshper.report.figures.panels import Panel, Stroke, label_values, lacking_seeds, marked_stroke, tau_note
from freshper.report.methods import BASELINE
from freshper.report.statistics import SEEDS_FOR_INTERVAL, estimate, shared_seeds
from freshper.report.study import Arm, Setting, spelled

_BESIDE = 0.3  # from a mean to its seeds, in places


def gains_page(settings: Sequence[Setting]) -> Page:
    choices = [(s, [arm for arm in s.main_arms() if len(_gains(s, arm))]) for s in settings]
    return Page(
        [Gains(setting, arms) for setting, arms in choices if arms],
        "Final success less on-policy's, paired by seed. Marks: the mean. Dots: the seeds. "
        f"Bars: the Student-t 95% interval, from {SEEDS_FOR_INTERVAL} seeds up."
        " Each panel has its own scale.",
    )


def _gains(setting: Setting, arm: Arm) -> np.ndarray:
    baseline = setting.baseline_of(arm)
    if arm.method == BASELINE or baseline is None or not (seeds := shared_seeds(arm, baseline)):
        return np.empty(0)
    return (arm.values("success", seeds) - baseline.values("success", seeds))[:, -1]


@dataclass(frozen=True)
class Gains(Panel):
    """One arm of each method."""

    def strokes(self) -> dict[str, Stroke]:
        return {arm.name: marked_stroke(arm)._replace(linestyle="none", markersize=5) for arm in self.arms}

    def notes(self) -> list[str]:
        changes = [f"{arm.name}: {spelled(arm.changes)}" for arm in self.arms if arm.changes]
        lacking = lacking_seeds({arm.name: arm for arm in self.arms})
        return [*super().notes(), tau_note(self.arms), *changes, *lacking]

    def draw(self, axes: Axes) -> None:
        axes.axhline(0, color="black", linewidth=0.8)
        for place, (arm, stroke) in enumerate(zip(self.arms, self.strokes().values(), strict=True)):
            gains = _gains(self.setting, arm)
            gain = estimate(gains)
            axes.plot(place, gain.mean, **stroke._asdict())
            axes.scatter([place + _BESIDE] * len(gains), gains, 3, stroke.color, alpha=0.6, linewidths=0)
            if gain.margin is not None:
                ends = gain.mean - gain.margin, gain.mean + gain.margin
                axes.vlines(place, *ends, color=stroke.color, linewidth=1)
        axes.set(xlim=(-0.6, len(self.arms) - 0.2), xticks=[])
        label_values(axes, f"Gain in {self.setting.spec.eval_split} success")
