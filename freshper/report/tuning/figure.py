"""Every trial's score against each tuned value, with a row for each arm.

All cells are drawn in inches on one pair of axes. A pair for each would take several times as long.
"""

import math
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from freshper.config.tune import ALWAYS_TUNED
from freshper.io import draft_of, replace_durably
from freshper.report.figures.encoding import font_families, to_palette
from freshper.report.figures.layout import STYLE
from freshper.report.tuning.words import arm_name, as_number, short
from freshper.tuning.records import SearchRecord

CAPTION = (
    "Each point is a trial's final validation figure, and a vertical line spans its seeds if it has several. "
    "The winner is a diamond: orange at an edge of the values tried, and otherwise blue. A cross marks a "
    "trial that diverged. The other keys change from point to point too, so no cell shows one key's effect."
)
Point = tuple[float, float]
_NAMES, _LEFT, _TOP, _ROW, _PLOT, _GAP = 0.95, 1.5, 0.3, 0.68, 0.38, 0.12
_LETTER = 0.047  # the width of one in a tick's label
_MARKS: dict[str, dict[str, Any]] = {
    "trial": {"marker": "o", "color": "0.35", "markersize": 2.4, "markeredgewidth": 0},
    "diverged": {"marker": "x", "color": "#CC3311", "markersize": 3, "markeredgewidth": 0.7},
    "winner": {"marker": "D", "color": "#0072B2", "markersize": 3.6, "markeredgewidth": 0},
    "edge": {"marker": "D", "color": "#E69F00", "markersize": 3.6, "markeredgecolor": "black"},
}


def save_scores(searches: list[SearchRecord], paths: list[Path]) -> None:
    own = {"font.family": font_families(), "font.size": 5.5, "lines.markeredgewidth": 0.4}
    with matplotlib.style.context(["default", STYLE | own]):
        figure = _Sheet(searches).figure
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            figure.savefig(draft_of(path), format=path.suffix[1:], metadata={"CreationDate": None})
            if path.suffix == ".png":
                to_palette(draft_of(path))
            replace_durably(draft_of(path), path)


class _Sheet:
    def __init__(self, searches: list[SearchRecord]) -> None:
        finals = [final for search in searches for trial in search.trials for final in trial.finals]
        self._low, self._high = math.floor(min(finals) * 10) / 10, math.floor(max(finals) * 10 + 1) / 10
        self._points: dict[str, list[Point]] = defaultdict(list)
        self._frames, self._spans = list[list[Point]](), list[list[Point]]()
        self.figure = Figure()
        height = _TOP + _ROW * len(searches)
        self._write(0.05, height - 0.17, searches[0].setting_title, fontsize=8, fontweight="bold")
        levels, right = _levels(searches), 3.0
        for number, search in enumerate(searches):
            right = max(right, self._row(search, levels, bottom=height - _TOP - _PLOT - _ROW * number))
        self.figure.set_size_inches(right, height)
        axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, right), ylim=(0, height))
        axes.set_axis_off()
        axes.add_collection(LineCollection(self._frames, colors="0.6", linewidths=0.5))
        axes.add_collection(LineCollection(self._spans, colors="0.35", linewidths=0.5))
        for kind, style in _MARKS.items():
            axes.plot(*zip(*self._points[kind], strict=True), linestyle="", gid=kind, **style)

    def _row(self, search: SearchRecord, levels: dict[str, list[str]], bottom: float) -> float:
        """Return where it ends. The keys that are always tuned keep their places in every row."""
        middle, left = bottom + _PLOT / 2, _LEFT
        self._write(0.05, middle, textwrap.fill(arm_name(search), 14), va="center", fontsize=7)
        self._write(
            _NAMES + 0.12, middle, f"Validation\n{search.metric}", rotation=90, ha="center", va="center"
        )
        for value in (self._low, self._high):
            self._write(_LEFT - 0.04, self._y(value, bottom), f"{value:.1f}", ha="right", va="center")
        own = _levels([search])
        for key in dict.fromkeys([*(key for key in ALWAYS_TUNED if key in levels), *own]):
            values = levels[key] if key in ALWAYS_TUNED else own[key]
            step = max(_LETTER * (1 + max(len(short(text)) for text in values)), 0.8 / len(values))
            if key in own:
                self._cell(
                    search, key, {text: left + step * (n + 0.5) for n, text in enumerate(values)}, bottom
                )
                self._frames.append(
                    [(left, bottom + _PLOT), (left, bottom), (left + step * len(values), bottom)]
                )
                self._write(left + step * len(values) / 2, bottom - 0.19, key, ha="center")
            left += step * len(values) + _GAP
        return left

    def _cell(self, search: SearchRecord, key: str, places: dict[str, float], bottom: float) -> None:
        for text, x in places.items():
            self._write(x, bottom - 0.095, short(text), ha="center", color="0.3")
        for trial in (trial for trial in search.trials if key in trial.values):
            x = places[trial.values[key]]
            if trial.score is None:
                self._points["diverged"].append((x, bottom))
                continue
            kind = "trial" if trial is not search.best else "edge" if key in search.edges else "winner"
            self._points[kind].append((x, self._y(trial.score, bottom)))
            self._spans.append([(x, self._y(end(trial.finals), bottom)) for end in (min, max)])

    def _y(self, value: float, bottom: float) -> float:
        return bottom + _PLOT * (value - self._low) / (self._high - self._low)

    def _write(self, x: float, y: float, text: str, **style: Any) -> None:
        self.figure.text(x, y, text, transform=self.figure.dpi_scale_trans, **style)


def _levels(searches: list[SearchRecord]) -> dict[str, list[str]]:
    """The values tried of each key, in order."""
    tried: dict[str, set[str]] = defaultdict(set)
    for key, text in (
        pair for search in searches for trial in search.trials for pair in trial.values.items()
    ):
        tried[key].add(text)
    return {key: sorted(texts, key=lambda text: (as_number(text) or 0, text)) for key, texts in tried.items()}
