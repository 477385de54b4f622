"""Heat maps: final values over two swept keys, and where decay helps."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Rectangle
from matplotlib.typing import ColorType

from freshper.analysis import staleness
from freshper.analysis import study as studies
from freshper.analysis.measures import final
from freshper.analysis.statistics import estimate
from freshper.analysis.study import Arm, LoadedStudy, Setting, shown, shown_key, spelled, values_of
from freshper.report.figures.plot import Plot, file_name
from freshper.report.tables.cells import form_for, interval
from freshper.report.tables.notes import baseline_name

# Light enough for black text throughout, and safe for the colour-blind.
WORSE_TO_BETTER = LinearSegmentedColormap.from_list("gain", ["#EFA050", "#FFFFFF", "#5AA5D8"])
STALE_TO_FRESH = LinearSegmentedColormap.from_list("ess", ["#B79AD0", "#FFFFFF"])
SMALLEST_FULL_COLOUR = 0.1  # or the noise of a map of decay without any effect would look like one
# These keys come first as a heat map's axes.
AXIS_LABELS = {"backbone": "Backbone", "priority": "Base priority"}
AXIS_LABELS |= {"capacity": "Buffer size (episodes)", "replay_ratio": "Updates per episode"}


class MapCell(NamedTuple):
    text: str
    colour: ColorType
    is_bold: bool = False


Cells = dict[tuple[int, int], MapCell]  # by column and row


def _draw_map(axes: Axes, columns: list[str], rows: list[str], cells: Cells) -> None:
    """Draw cells, with the first row at the bottom."""
    letters = max((len(line) for cell in cells.values() for line in cell.text.splitlines()), default=1)
    size = min(6.5, 170 / letters / len(columns))
    for (x, y), (text, colour, is_bold) in cells.items():
        axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fc=colour, ec="0.8", lw=0.4, in_layout=False))
        weight = "bold" if is_bold else "normal"
        axes.text(x, y, text, ha="center", va="center", size=size, weight=weight, in_layout=False)
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), rows, size=5.8)
    axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(-0.5, len(rows) - 0.5))
    axes.grid(False)
    axes.spines[:].set_visible(False)


def heat_maps(study: LoadedStudy) -> Iterator[Plot]:
    """Yield a figure for each method with a sweep of two keys."""
    for method in study.methods:
        grids = [grid for setting in study.settings for grid in _grids(setting, method)]
        arms = [arm for own, _, _ in grids for arm in own if arm.has_results]
        leads = pd.Series(map(_lead, arms), index=arms, dtype=float)
        # The largest lead in each metric gets the deepest colour.
        largest = leads.abs().groupby(lambda arm: arm.setting.metric).transform("max").clip(1e-9)

        plot = Plot(f"heatmap_{file_name(method)}", f"Heat map: {study.title_of(method)}", columns=2)
        for arms, across, up in grids:
            axes = plot.panel(arms, arms[0].setting.metric_name.capitalize())
            _draw_finals(axes, arms, across, up, dict(0.5 + leads / largest / 2))
        plot.explanation = (
            "Cells: the final value over seeds. ± is the Student-t 95% interval. Blue is better "
            f"and orange worse than {baseline_name(study)} (grey) or, without it, than the method's mean."
        )
        yield plot


def _grids(setting: Setting, method: str) -> Iterator[tuple[list[Arm], str, str]]:
    """Yield the arms that fill more than a line or a cross of two keys, with those keys."""
    arms = setting.arms_of(method)
    keys = studies.varied_keys(arms)
    if len(keys) < 2:
        return
    keys.sort(key=lambda key: (key not in AXIS_LABELS, key == "tau", -len(values_of(arms, key))))
    # The baseline's row can follow only the key that goes across.
    baseline_keys = studies.varied_keys(setting.arms_of(setting.study.baseline))
    across, up = sorted(keys[:2], key=lambda key: (key not in baseline_keys, shown_key(key)))
    for grid in studies.grouped(arms, lambda arm: arm.swept_without(across, up)):
        if len(grid) >= len(values_of(grid, across)) + len(values_of(grid, up)):
            yield grid, across, up


def _lead(arm: Arm) -> float:
    """Return how far a finished arm ends above its baseline or, without one, its method's mean."""
    references = [other for other in arm.setting.arms_of(arm.method) if other.has_results]
    if arm.baseline and arm.baseline.has_results:
        references = [arm.baseline]
    metric = arm.setting.metric
    return final(arm, metric).mean() - np.mean([final(other, metric).mean() for other in references])


def _draw_finals(axes: Axes, arms: list[Arm], across: str, up: str, colours: Mapping[Arm, float]) -> None:
    def cell(arm: Arm, colour: ColorType) -> MapCell:
        value = estimate(final(arm, arm.setting.metric))
        form = ".3f" if arm.setting.metric == "success" else min(".2f", form_for([value.mean]))
        text = interval(*value, form).replace("±", "\n±")
        return MapCell(f"{text}\n{len(arm.seeds)}/{len(arm.runs)} seeds" if arm.lacks_seeds else text, colour)

    def tail(value: str, letters: int) -> str:
        text = shown(value)
        return text if len(text) <= letters else f"…{text[1 - letters :]}"

    columns, rows = values_of(arms, across), values_of(arms, up)
    # The baseline gets a row below the others, unless it depends on both keys and so has a map of its own.
    baselines = dict.fromkeys((columns.index(arm.swept[across]), arm.baseline) for arm in arms)
    below = {x: arm for x, arm in baselines if arm and len(baselines) == len(columns)}
    first_rows = [arm.title for arm in below.values()][:1]

    cells = {}
    for arm in arms:
        place = columns.index(arm.swept[across]), len(first_rows) + rows.index(arm.swept[up])
        cells[place] = cell(arm, WORSE_TO_BETTER(colours.get(arm, 0.5)))
    cells |= {(x, 0): cell(arm, "0.92") for x, arm in below.items()}
    column_names = [tail(value, max(6, 40 // len(columns))) for value in columns]
    _draw_map(axes, column_names, first_rows + [tail(value, 9) for value in rows], cells)
    axes.set(xlabel=AXIS_LABELS.get(across, shown_key(across)), ylabel=AXIS_LABELS.get(up, shown_key(up)))


def decay(study: LoadedStudy) -> Iterator[Plot]:
    """Yield a map of where decay helps, beside how stale the replayed episodes were without it."""
    tasks = staleness.conditions_by_task(study.settings)
    gains = [abs(one.gain(arm).mean) for task in tasks for one in task for arm in one.decaying]
    full_colour = max([SMALLEST_FULL_COLOUR, *gains])
    plot = Plot("decay", "Where decay helps", columns=2)
    for task in tasks:
        first, arms = task[0].undecayed, [arm for one in task for arm in (one.undecayed, *one.decaying)]
        keys = [key for key in staleness.AGE_KEYS if key in task[0].values]
        rows = [" / ".join(condition.values[key] for key in keys) for condition in task]
        remarks = [spelled(task[0].task_values), f"Rows: {' / '.join(keys)}" if keys else ""]
        for measure, quantity, (columns, cells) in (
            (f"Gain from decay in {first.run['eval_split']} success", "τ", _gains(task, full_colour)),
            ("ESS/n without decay", "Age", _sample_sizes(task)),
        ):
            axes = plot.panel(arms, measure, *remarks, title=first.setting.title, height=0.27 * len(task))
            _draw_map(axes, columns, rows, cells)
            axes.set(xlabel=f"{quantity} in {first.age_unit}", ylabel="Condition")
            axes.invert_yaxis()
    plot.explanation = (
        "Left: final success with decay minus without, paired by seed. "
        "Blue is better and orange worse. ± is the Student-t 95% interval, and bold ones exclude 0, as one "
        "in 20 does by chance. Right: ESS/n of the episodes replayed without decay, over the whole run. "
        f"Few draws bias it upwards, so bins of under {staleness.FEWEST_DRAWS} are left out. "
        "Rows run from the youngest replayed data to the oldest."
    )
    yield plot


def _gains(task: list[staleness.Condition], full_colour: float) -> tuple[list[str], Cells]:
    arms = sorted((arm for one in task for arm in one.decaying), key=lambda arm: arm.tau or math.inf)
    columns = list(dict.fromkeys(arm.tau_text or "auto" for arm in arms))
    cells = {}
    for y, condition in enumerate(task):
        for arm in condition.decaying:
            gain = condition.gain(arm)
            text = interval(*gain, "+.3f").replace("±", "\n±")
            colour = WORSE_TO_BETTER(0.5 + gain.mean / full_colour / 2)
            x = columns.index(arm.tau_text or "auto")
            cells[x, y] = MapCell(text, colour, is_bold=abs(gain.mean) > gain.margin)
    return columns, cells


def _sample_sizes(task: list[staleness.Condition]) -> tuple[list[str], Cells]:
    cells = {}
    for y, condition in enumerate(task):
        for power, ess in staleness.by_age(staleness.usable_bins(condition.undecayed), base=4).ess.items():
            cells[int(power), y] = MapCell(f"{ess:.2f}", STALE_TO_FRESH(ess))
    powers = range(1 + max((power for power, _ in cells), default=0))
    return [f"{4**power}+" for power in powers], cells
