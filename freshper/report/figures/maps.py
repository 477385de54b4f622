"""Heat maps: final values over two swept keys, and where decay helps."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Rectangle
from matplotlib.typing import ColorType

from freshper.analysis.measures import final
from freshper.analysis.staleness import (
    AGE_KEYS,
    FEWEST_DRAWS,
    Condition,
    by_age,
    conditions_by_task,
    usable_bins,
)
from freshper.analysis.statistics import SEEDS_FOR_INTERVAL, estimate
from freshper.analysis.study import (
    Arm,
    LoadedStudy,
    Setting,
    grouped,
    shown,
    shown_key,
    spelled,
    values_of,
    varied_keys,
    with_values,
)
from freshper.report.figures.plot import Plot, Plots, file_name
from freshper.report.tables.cells import form_for, interval
from freshper.report.tables.notes import baseline_name

# Light enough for black text throughout, and safe for the colour-blind.
WORSE_TO_BETTER = LinearSegmentedColormap.from_list("gain", ["#EFA050", "#FFFFFF", "#5AA5D8"])
STALE_TO_FRESH = LinearSegmentedColormap.from_list("ess", ["#B79AD0", "#FFFFFF"])
SMALLEST_FULL_COLOUR = 0.1  # or the noise of a map of decay without any effect would look like one
# These keys come first as a heat map's axes.
AXIS_LABELS = {
    "backbone": "Backbone",
    "capacity": "Buffer size (episodes)",
    "replay_ratio": "Updates per episode",
    "priority": "Base priority",
}


class MapCell(NamedTuple):
    text: str
    colour: ColorType
    is_bold: bool = False


def _draw_map(
    axes: Axes, columns: Sequence[str], rows: Sequence[str], cells: Mapping[tuple[int, int], MapCell]
) -> None:
    """Draw cells by their column and row, with the first row at the bottom."""
    letters = max((len(line) for cell in cells.values() for line in cell.text.splitlines()), default=1)
    size = min(6.5, 170 / letters / len(columns))
    for (x, y), (text, colour, is_bold) in cells.items():
        box = Rectangle(
            (x - 0.5, y - 0.5), 1, 1, facecolor=colour, edgecolor="0.8", linewidth=0.4, in_layout=False
        )
        axes.add_patch(box)
        weight = "bold" if is_bold else "normal"
        axes.text(x, y, text, ha="center", va="center", size=size, weight=weight, in_layout=False)
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), rows, size=5.8)
    axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(-0.5, len(rows) - 0.5))
    axes.tick_params(pad=1.5)
    axes.grid(False)
    axes.spines[:].set_visible(False)


def heat_maps(study: LoadedStudy) -> Plots:
    """Yield a figure for each method with a sweep of two keys."""
    for method in study.methods:
        grids = [grid for setting in study.settings for grid in _grids(setting, method)]
        leads = {arm: _lead(arm) for arms, _, _ in grids for arm in arms if arm.has_results}
        if not leads:
            continue
        largest: dict[str, float] = defaultdict(lambda: 1e-9)  # it gets the deepest colour, by metric
        for arm, lead in leads.items():
            largest[arm.setting.metric] = max(largest[arm.setting.metric], abs(lead))
        colours = {arm: 0.5 + lead / largest[arm.setting.metric] / 2 for arm, lead in leads.items()}

        plot = Plot(
            f"heatmap_{file_name(method)}", f"Heat map: {study.title_of(method)}", len(grids), columns=2
        )
        for axes, (arms, across, up) in zip(plot.axes, grids, strict=True):
            _draw_finals(axes, arms, across, up, colours)
            first, setting = arms[0], arms[0].setting
            held = with_values(first.title, first.swept_without(across, up, "tau"))
            if first.tau:
                value = "in" if "tau" in (across, up) else f"= {first.tau_text}"
                held += f", τ {value} {first.age_unit}"
            plot.heading(axes, setting.title, [spelled(setting.swept), f"{held}: {setting.metric_name}"])
            plot.arms += arms
        margin = ", ± the Student-t 95% interval" if plot.seed_counts[-1] >= SEEDS_FOR_INTERVAL else ""
        plot.explanation = (
            f"Cells: the final value over {plot.seeds_text}{margin}. Blue is better and orange worse than "
            f"{baseline_name(study)} (grey) or, without it, than the method's mean."
        )
        yield plot


def _grids(setting: Setting, method: str) -> Iterator[tuple[list[Arm], str, str]]:
    """Yield the arms that fill a table of two keys, with those keys, for each value of any others."""
    arms = setting.arms_of(method)
    keys = varied_keys(arms)
    if len(keys) < 2:
        return
    pair = sorted(keys, key=lambda key: (key not in AXIS_LABELS, key == "tau", -len(values_of(arms, key))))[
        :2
    ]
    # The baseline's row can follow only the key that goes across.
    baseline_keys = varied_keys(setting.arms_of(setting.study.baseline))
    across, up = sorted(pair, key=lambda key: (key not in baseline_keys, shown_key(key)))
    for grid in grouped(arms, lambda arm: arm.swept_without(across, up)):
        if len(grid) >= len(values_of(grid, across)) + len(
            values_of(grid, up)
        ):  # more than a line or a cross
            yield grid, across, up


def _lead(arm: Arm) -> float:
    """Return how far a finished arm ends above its baseline or, without one, its method's mean."""
    references = [other for other in arm.setting.arms_of(arm.method) if other.has_results]
    if arm.baseline and arm.baseline.has_results and not arm.is_baseline:
        references = [arm.baseline]
    metric = arm.setting.metric
    return final(arm, metric).mean() - np.mean([final(other, metric).mean() for other in references])


def _draw_finals(axes: Axes, arms: list[Arm], across: str, up: str, colours: Mapping[Arm, float]) -> None:
    def cell(arm: Arm, colour: ColorType) -> MapCell:
        value = estimate(final(arm, arm.setting.metric))
        form = ".3f" if arm.setting.metric == "success" else min(".2f", form_for([value.mean]))
        text = interval(*value, form).replace("±", "\n±")
        return MapCell(f"{text}\n{arm.seeds_text} seeds" if arm.lacks_seeds else text, colour)

    def tail(value: str, letters: int) -> str:
        text = shown(value)
        return text if len(text) <= letters else f"…{text[1 - letters :]}"

    columns, rows = values_of(arms, across), values_of(arms, up)
    # The baseline gets a row below the others, unless it depends on both keys and so has a map of its own.
    baselines = dict.fromkeys((columns.index(arm.swept[across]), arm.baseline) for arm in arms)
    below = {
        x: arm for x, arm in baselines if arm and len(baselines) == len(columns) and not arms[0].is_baseline
    }
    first_rows = [arm.title for arm in below.values()][:1]

    cells = {}
    for arm in arms:
        place = columns.index(arm.swept[across]), len(first_rows) + rows.index(arm.swept[up])
        cells[place] = cell(arm, WORSE_TO_BETTER(colours.get(arm, 0.5)))
    cells |= {(x, 0): cell(arm, "0.92") for x, arm in below.items()}
    column_names = [tail(value, max(6, 40 // len(columns))) for value in columns]
    _draw_map(axes, column_names, first_rows + [tail(value, 9) for value in rows], cells)
    axes.set(xlabel=AXIS_LABELS.get(across, shown_key(across)), ylabel=AXIS_LABELS.get(up, shown_key(up)))


def decay(study: LoadedStudy) -> Plots:
    """Yield a map of where decay helps, beside how stale the replayed episodes were without it."""
    tasks = conditions_by_task(study.settings)
    if not tasks:
        return
    gains = [abs(one.gain(arm).mean) for task in tasks for one in task for arm in one.decaying]
    plot = Plot("decay", "Where decay helps", 2 * len(tasks), columns=2)
    for task, gain_axes, ess_axes in zip(tasks, plot.axes[::2], plot.axes[1::2], strict=True):
        first = task[0].undecayed
        keys = [key for key in AGE_KEYS if key in task[0].values]
        rows = [" / ".join(condition.values[key] for key in keys) for condition in task]
        _draw_gains(gain_axes, task, rows, full_colour=max([SMALLEST_FULL_COLOUR, *gains]))
        _draw_sample_sizes(ess_axes, task, rows)

        remarks = [spelled(task[0].task_values), f"Rows: {' / '.join(keys)}" if keys else ""]
        for axes, measure, quantity in (
            (gain_axes, f"Gain from decay in {first.run['eval_split']} success", "τ"),
            (ess_axes, "ESS/n without decay", "Age"),
        ):
            axes.set(xlabel=f"{quantity} in {first.age_unit}", ylabel="Condition")
            axes.invert_yaxis()
            plot.heading(axes, first.setting.title, [measure, *remarks], height=0.27 * len(task))
        plot.arms += [arm for condition in task for arm in (condition.undecayed, *condition.decaying)]
    plot.explanation = (
        f"Left: final success with decay minus without, paired over {plot.seeds_text}. "
        "Blue is better and orange worse. ± is the Student-t 95% interval, and bold ones exclude 0, as one "
        "in 20 does by chance. Right: ESS/n of the episodes replayed without decay, over the whole run. "
        f"Few draws bias it upwards, so bins of under {FEWEST_DRAWS} are left out. "
        "Rows run from the youngest replayed data to the oldest."
    )
    yield plot


def _draw_gains(axes: Axes, task: list[Condition], rows: list[str], full_colour: float) -> None:
    arms = sorted((arm for one in task for arm in one.decaying), key=lambda arm: arm.tau or math.inf)
    columns = list(dict.fromkeys(arm.tau_text or "auto" for arm in arms))
    cells = {}
    for y, condition in enumerate(task):
        for arm in condition.decaying:
            gain = condition.gain(arm)
            text = interval(*gain, "+.3f").replace("±", "\n±")
            colour = WORSE_TO_BETTER(0.5 + gain.mean / full_colour / 2)
            cells[columns.index(arm.tau_text or "auto"), y] = MapCell(
                text, colour, abs(gain.mean) > gain.margin
            )
    _draw_map(axes, columns, rows, cells)


def _draw_sample_sizes(axes: Axes, task: list[Condition], rows: list[str]) -> None:
    cells = {}
    for y, condition in enumerate(task):
        for power, ess in by_age(usable_bins(condition.undecayed), base=4).ess.items():
            cells[int(power), y] = MapCell(f"{ess:.2f}", STALE_TO_FRESH(ess))
    powers = range(1 + max((power for power, _ in cells), default=0))
    _draw_map(axes, [f"{4**power}+" for power in powers], rows, cells)
