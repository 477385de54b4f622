"""A map of where decay helps, beside how stale the replayed episodes were without it."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from freshper.report.arm import FEWEST_DRAWS, Arm
from freshper.report.decay import AGE_KEYS, Condition, conditions_by_task
from freshper.report.figures.cells import WORSE_TO_BETTER, draw_cell, frame_cells
from freshper.report.figures.pages import Page, seed_counts, seeds_text
from freshper.report.figures.panels import Panel
from freshper.report.numbers import number
from freshper.report.study import Setting
from freshper.report.values import spelled

SMALLEST_FULL_COLOUR = 0.1  # or the noise of a map without any effect would look like one
STALE_TO_FRESH = LinearSegmentedColormap.from_list("ess", ["#B79AD0", "#FFFFFF"])


def decay_page(settings: Sequence[Setting]) -> Page:
    tasks = conditions_by_task(settings)
    gains = [abs(one.gain(arm).mean) for task in tasks for one in task for arm in one.decaying]
    panels: list[Panel] = []
    for task in tasks:
        setting, undecayed = task[0].setting, [one.undecayed for one in task]
        decaying = [arm for one in task for arm in one.decaying]
        panels.append(GainMap(setting, undecayed + decaying, task, max([SMALLEST_FULL_COLOUR, *gains])))
        panels.append(SampleSizeMap(setting, undecayed, task))
    return Page(
        panels,
        f"Left: final success with decay minus without, paired over {seeds_text(seed_counts(panels))}. "
        "Blue is better and orange worse. ± is the Student-t 95% interval, and bold ones exclude 0, as one "
        "in 20 does by chance. Right: ESS/n of the episodes replayed without decay, over the whole run. "
        f"Few draws bias it upwards, so bins of under {FEWEST_DRAWS} are left out. "
        "Rows run from the youngest replayed data to the oldest.",
        columns=2,
    )


@dataclass(frozen=True)
class ConditionRows(Panel):
    conditions: list[Condition]

    row_height = 0.27

    @property
    def row_keys(self) -> list[str]:
        return [key for key in AGE_KEYS if key in self.conditions[0].values]

    def row_names(self) -> list[str]:
        return [" / ".join(one.values[key] for key in self.row_keys) for one in self.conditions]

    def notes(self) -> list[str]:
        rows = f"Rows: {' / '.join(self.row_keys)}" * bool(self.row_keys)
        return [self.measure(), spelled(self.conditions[0].task_values), rows]

    @abstractmethod
    def measure(self) -> str: ...

    def frame(self, axes: Axes, columns: Sequence[str], label: str) -> None:
        frame_cells(axes, dict(enumerate(columns)), dict(enumerate(self.row_names())))
        axes.set(xlabel=f"{label} in {self.arms[0].age_unit}", ylabel="Condition")
        axes.invert_yaxis()


@dataclass(frozen=True)
class GainMap(ConditionRows):
    full_colour: float  # the gain that gets the deepest colour, in all panels

    def measure(self) -> str:
        return f"Gain from decay in {self.setting.spec.eval_split} success"

    def draw(self, axes: Axes) -> None:
        arms = sorted(self.arms[len(self.conditions) :], key=lambda arm: arm.tau or np.inf)
        columns = list(dict.fromkeys(map(_column, arms)))
        for y, one in enumerate(self.conditions):
            for arm in one.decaying:
                gain = one.gain(arm)
                colour = WORSE_TO_BETTER(0.5 + gain.mean / self.full_colour / 2)
                margin = [] if gain.margin is None else [f"±{gain.margin:.3f}"]
                is_clear = gain.margin is not None and abs(gain.mean) > gain.margin
                place, lines = (columns.index(_column(arm)), y), [number(gain.mean, 3, "+"), *margin]
                draw_cell(axes, place, lines, colour, min(6, 25 / len(columns)), is_bold=is_clear)
        self.frame(axes, columns, "τ")


def _column(arm: Arm) -> str:
    return arm.tau_text or "auto"


class SampleSizeMap(ConditionRows):
    def measure(self) -> str:
        return "ESS/n without decay"

    def draw(self, axes: Axes) -> None:
        rows = [dict(ess_by_age(one.undecayed)) for one in self.conditions]
        powers = range(1 + max((power for row in rows for power in row), default=0))
        for y, row in enumerate(rows):
            for power, ess in row.items():
                draw_cell(axes, (power, y), [f"{ess:.2f}"], STALE_TO_FRESH(ess), min(6, 40 / len(powers)))
        self.frame(axes, [f"{4**power}+" for power in powers], "Age")


def ess_by_age(arm: Arm) -> Iterator[tuple[int, float]]:
    """For each k, the mean over the draws of ages from 4^k to just under 4^(k+1)."""
    bins = defaultdict(list)
    for drift in arm.usable_drifts:
        bins[(int(drift.age).bit_length() - 1) // 2].append(drift)
    for power, drifts in sorted(bins.items()):
        yield power, float(np.average([one.ess for one in drifts], weights=[one.draws for one in drifts]))
