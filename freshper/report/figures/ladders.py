"""The headline of a study with a ladder, and each setting's ladder with the levels that the arms reach."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, NullLocator

from freshper.analysis.ladder import Headline, finals_and_costs, monotone
from freshper.analysis.measures import COSTS, cost_named
from freshper.analysis.statistics import band
from freshper.report.figures.intervals import BELOW, name_rows
from freshper.report.figures.plot import Plot
from freshper.report.tables import notes
from freshper.report.tables.headline import ladder_title

ROW_HEIGHT = 0.2  # in inches
MARKERS = {"": "o", ">": ">", "<": "<"}  # by the kind of bound


def headline(leads: Sequence[Headline]) -> Iterator[Plot]:
    """Yield each arm's multiples over all settings with their intervals, and below them that in each."""
    if not leads:
        return
    lead, study = leads[0], leads[0].settings[0].study
    parts = [one for one in leads[1:] if len(one.settings) == 1 and one.settings[0] in lead.settings]
    plot = Plot("headline", f"What {ladder_title(lead)} needs to match each arm", columns=2)
    arms = [arm for own in lead.arms.values() for arm in own]
    for name, label in (("episodes", "Times as many episodes"), ("compute", "Times as much compute")):
        axes = plot.panel(arms, title=name.capitalize(), height=ROW_HEIGHT * len(lead.table))
        name_rows(axes, list(lead.table.index), f"{label} to match")
        axes.axvline(1, color="black", linewidth=0.6)
        _draw_multiples(axes, lead.table, name, "black", size=16)
        plot.legend[lead.title] = Line2D([], [], color="black", marker="o")
        for number, part in enumerate(parts):
            _draw_multiples(axes, part.table.loc[lead.table.index], name, f"C{number}", size=9, below=BELOW)
            plot.legend[part.title] = Line2D([], [], color=f"C{number}", marker="o", linestyle="")

        axes.set_xscale("log")
        ends = lead.table[[f"{name}_low", f"{name}_high"]].to_numpy(float)
        shown = [*axes.dataLim.intervalx, *ends[(ends > 0) & np.isfinite(ends)]]
        axes.set_xlim(min(shown) / 1.4, max(shown) * 1.4)  # so only an open interval reaches the edge
        lows, highs = ends.clip(*axes.get_xlim()).T
        axes.hlines(range(len(ends)), lows, highs, "black", linewidth=0.9)
        axes.xaxis.set(major_locator=LogLocator(2, numticks=8), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter("{x:g}")
    plot.explanation = (
        f"What {ladder_title(lead)} needs to match an arm's final success, over what the arm spent. A "
        "triangle is a bound. Bars: the 95% interval of the geometric mean, which is open where it "
        f"reaches the edge. {notes.allowance(study)} {cost_named(study, 'compute').caption}"
    )
    yield plot


def _draw_multiples(
    axes: Axes, table: pd.DataFrame, name: str, colour: str, size: int, below: float = 0
) -> None:
    for bound, marker in MARKERS.items():
        rows = np.flatnonzero(table[f"{name}_bound"] == bound)
        area = size * (1.6 if bound else 1)  # a triangle looks smaller
        axes.scatter(table[name].iloc[rows], rows + below, area, colour, marker=marker, lw=0, zorder=3)


def ladders(leads: Sequence[Headline]) -> Iterator[Plot]:
    """Yield each setting's ladder, with a line from each arm's own budget to where the ladder matches it."""
    plot = Plot("ladder", "The ladder, and where it matches each arm", columns=2)
    for lead in (one for one in leads if len(one.settings) == 1):
        setting = lead.settings[0]
        finals, episodes = finals_and_costs(setting.ladder, COSTS["episodes"])
        axes = plot.panel(setting.ladder[:1], title=setting.full_title, height=2.3)
        lows, highs = band(finals, "success")
        axes.vlines(episodes, lows, highs, "0.5", linewidth=0.8)
        [plot.legend["Rungs"]] = axes.plot(episodes, finals.mean(axis=0), "o", color="0.5", mfc="white")
        [plot.legend["Monotone fit"]] = axes.plot(episodes, monotone(finals).mean(axis=0), color="0.5", lw=1)
        for name, [arm] in lead.arms.items():
            if arm not in setting.ladder:
                row, played = lead.table.loc[name], arm.values("episodes")[:, -1].mean()
                x, y = [played, played * row.episodes], [row.success] * 2
                _, colour, marker = arm.style
                [plot.legend[name]] = axes.plot(x, y, color=colour, marker=marker, markevery=[1], lw=0.5)
        axes.set(xscale="log", xlabel="Episodes played", ylabel=f"Final {setting.run['eval_split']} success")
        axes.set_xticks(episodes)
        axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_locator=NullLocator())
    plot.explanation = (
        "Each rung was tuned by itself, and its bar is the 95% t-interval of its mean. An arm's line runs "
        "at its final success from its own budget to where the ladder matches it or stops."
    )
    yield plot
