"""The five figures: which curves each shows, and the words around them."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import matplotlib.style
from matplotlib.figure import Figure

from freshper.files import draft_of, publish
from freshper.report.panels import Panel, Stroke, draw_panel, legend_of
from freshper.report.statistics import SEEDS_FOR_INTERVAL
from freshper.report.study import Arm, Setting

STYLE = {
    "font.size": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "text.parse_math": False,  # titles are the user's text
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "savefig.dpi": 200,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    "figure.constrained_layout.hspace": 0.06,
}
INCHES_BY_COLUMNS = {1: 4.0, 2: 6.0, 3: 7.0}
SMALL_LETTERS_PER_INCH = 18


def write_figures(settings: Sequence[Setting], folder: Path) -> None:
    def main(figure: str) -> list[Panel]:
        return [Panel(setting, setting.main_arms()) for setting in settings if setting.spec.figure == figure]

    def ablation(choices: list[list[Arm]]) -> list[Panel]:
        chosen = [(setting, arms) for setting, arms in zip(settings, choices, strict=True) if arms]
        has_results = any(arm.curves for _, arms in chosen for arm in arms)
        return [Panel(setting, setting.beside_baseline(arms)) for setting, arms in chosen if has_results]

    figures = {
        "text": main("text"),
        "vision": main("vision"),
        "tau": ablation([_first_sweep(setting) for setting in settings]),
        "controls": main("controls"),
        "importance_weights": ablation([_default_pair(setting) for setting in settings]),
    }
    for name, panels in figures.items():
        paths = [folder / f"{name}.pdf", folder / f"{name}.png"]
        if any(arm.curves for panel in panels for arm in panel.arms):
            with matplotlib.style.context(["default", STYLE]):
                _save(_figure(panels), paths)
        else:
            for path in paths:
                path.unlink(missing_ok=True)


def _first_sweep(setting: Setting) -> list[Arm]:
    """A panel has room for one method's sweep; the table has them all."""
    return next(iter(setting.tau_sweeps()), [])


def _default_pair(setting: Setting) -> list[Arm]:
    pairs = setting.weight_pairs()
    if not pairs:
        return []
    tau = setting.nearest_default([plain for plain, _ in pairs]).tau
    return [arm for pair in pairs for arm in pair if arm.tau == tau]


def _figure(panels: list[Panel]) -> Figure:
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows, width = math.ceil(len(panels) / columns), INCHES_BY_COLUMNS[columns]
    letters = int(width * SMALL_LETTERS_PER_INCH)
    keys = [panel.strokes() for panel in panels]
    shared_key = _merged(keys)
    row_height = 1.5 + 0.25 * width / columns + (0.5 if shared_key is None else 0)
    figure = Figure(figsize=(width, rows * row_height + 0.6), layout="constrained")
    for place, (panel, key) in enumerate(zip(panels, keys, strict=True), start=1):
        axes = figure.add_subplot(rows, columns, place)
        draw_panel(axes, panel, letters // columns)
        if shared_key is None:
            axes.legend(
                **legend_of(key, letters // columns),
                loc="upper center",
                bbox_to_anchor=(0.5, -0.27),
                fontsize=6,
            )
    if shared_key is not None:
        figure.legend(**legend_of(shared_key, letters), loc="outside upper center", fontsize=7.5)
    figure.supxlabel(textwrap.fill(" ".join(_caption(panels)), letters), fontsize=7, color="0.3")
    return figure


def _merged(keys: list[dict[str, Stroke]]) -> dict[str, Stroke] | None:
    """One key for all panels, unless a label or a stroke would stand for two things."""
    entries = dict.fromkeys(entry for key in sorted(keys, key=len, reverse=True) for entry in key.items())
    merged = dict(entries.keys())
    return merged if len(entries) == len(merged) == len(set(merged.values())) else None


def _caption(panels: list[Panel]) -> Iterator[str]:
    scales = dict.fromkeys(panel.setting.spec.scale for panel in panels)
    arms = [arm for panel in panels for arm in panel.arms]
    counts = sorted({len(arm.curves) for arm in arms if arm.curves})
    yield f"Scale: {', '.join(scales)}."
    if counts == [1]:
        yield "One seed, so no bands."
    else:
        seeds = counts[0] if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
        bands = ["Student-t 95% interval"] if counts[-1] >= SEEDS_FOR_INTERVAL else []
        bands += ["range of the two seeds" + " where only two ran" * (len(counts) > 1)] if 2 in counts else []
        yield f"Lines: mean of {seeds} seeds. Bands: {', or '.join(bands)}."
    if any(arm.is_unfinished for arm in arms):
        yield "Unfinished runs are left out."


def _save(figure: Figure, paths: list[Path]) -> None:
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(draft_of(path), format=path.suffix[1:], metadata={"CreationDate": None})
        publish(draft_of(path), path)
        figure.set_layout_engine(None)  # the layout is slow, and once is enough
