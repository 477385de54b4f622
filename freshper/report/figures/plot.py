"""A figure as a grid of panels with titles, a legend and a caption, and its PNG, PDF and LaTeX files."""

import hashlib
import math
import re
import string
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import matplotlib.style
from fontTools import subset
from matplotlib import font_manager, get_data_path
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox, ScaledTranslation, Transform

from freshper.analysis.study import Arm, varied_keys
from freshper.io import draft_of, replace_durably, write_text
from freshper.report.tables import latex
from freshper.report.tables.cells import listed, span
from freshper.report.tables.notes import REHEARSAL

SMALL_FONT = "DejaVu Sans, common letters"
STYLE: dict[Any, Any] = {
    "font.family": [SMALL_FONT, "DejaVu Sans"],  # the second has the letters that the first lacks
    "font.size": 7,
    "text.parse_math": False,  # titles are the user's text
    "text.hinting": "no_hinting",  # slow, and of no use at this resolution
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "figure.dpi": 160,
    "axes.titley": 1.0,  # spares a slow search for the title's place
    "axes.titlelocation": "left",
    "axes.titlesize": 8,
    "axes.titleweight": "bold",
    "axes.labelsize": 8,
    "axes.labelpad": 3,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "grid.linewidth": 0.6,
    "xtick.bottom": False,  # the grid marks the places
    "ytick.left": False,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.6,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 2.4,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
}
DASHES: list[Any] = ["-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2))]
PANEL_SIZES = {1: (4.0, 2.1), 2: (3.1, 1.75), 3: (2.35, 1.35), 4: (1.9, 1.1)}  # in inches, by columns
NARROWEST, LOWEST = 1.3, 0.55  # in inches, for a pair of axes
LINE, LETTERS_PER_INCH = 0.125, 17  # of text, in inches


class Panel(NamedTuple):
    """The lines of a panel's heading, and its size in inches."""

    title: list[str]
    notes: list[str]
    width: float
    height: float


class Plot:
    """A figure being drawn. Draw on each of `axes`, give each a `heading`, and set `explanation`."""

    def __init__(self, name: str, title: str, panels: int, columns: int | None = None) -> None:
        self.name, self.title = name, title
        self.explanation = ""
        self.arms: list[Arm] = []  # all that it shows, for its caption
        self.columns = min(panels, columns or (2 if panels == 4 else 3))
        self.figure = Figure()
        self._grid = self.figure.add_gridspec(math.ceil(panels / self.columns), self.columns)
        self.axes = [self.figure.add_subplot(self._grid[place]) for place in range(panels)]
        for axes in self.axes:  # left to itself, matplotlib measures every tick to place this label
            axes.xaxis.set_label_coords(0.5, 0, self._shifted(axes, -0.17))
        self._panels: dict[Axes, Panel] = {}

    def heading(self, axes: Axes, title: str, notes: Iterable[str] = (), height: float | None = None) -> None:
        """Give a drawn panel its title with notes below it and, if it lists rows, a height in inches."""
        width, usual_height = PANEL_SIZES[self.columns]
        labels = 0.5  # the room that those at its left take
        if height:
            labels += max(len(label.get_text()) for label in axes.get_yticklabels()) / 22 - 0.25
        width = max(width, labels + NARROWEST)
        title_lines = _wrapped([title], 0.8 * (width - labels))  # its letters are wider than others
        note_lines = _wrapped(notes, 1.08 * (width - labels))
        self._panels[axes] = Panel(title_lines, note_lines, width, max(height or usual_height, LOWEST))

    @property
    def caption(self) -> str:
        sentences = [f"Scale: {listed(arm.run['scale'] for arm in self.arms)}.", self.explanation]
        if any(arm.setting.study.is_rehearsal for arm in self.arms):
            sentences.insert(0, REHEARSAL)
        if any(arm.lacks_seeds for arm in self.arms):
            sentences.append("Unfinished runs are left out.")
        return " ".join(sentences)

    @property
    def seed_counts(self) -> list[int]:
        return sorted({len(arm.seeds) for arm in self.arms if arm.has_results})

    @property
    def seeds_text(self) -> str:
        return "one seed" if self.seed_counts == [1] else f"{span(self.seed_counts)} seeds"

    def save(self, folder: Path) -> None:
        """Write the PNG, with its caption since it is seen alone, and a PDF and a float for a paper."""
        width = self.columns * max(panel.width for panel in self._panels.values())
        caption = _wrapped([self.caption], width)
        footer = LINE * len(caption) + 0.1
        height = footer + self._add_headings() + self._add_legends(width)
        self.figure.set_size_inches(width, height)
        text = self.figure.text(0.5, 0.06 / height, "\n".join(caption), ha="center", va="bottom", color="0.3")
        above_caption = (0, footer / height, 1, 1 - footer / height)
        # Laid out once here, and not again for each file.
        ConstrainedLayoutEngine(rect=above_caption, h_pad=0.06, w_pad=0.06).execute(self.figure)

        png, pdf = folder / f"{self.name}.png", folder / f"{self.name}.pdf"
        folder.mkdir(parents=True, exist_ok=True)
        self.figure.savefig(draft_of(png), format="png", pil_kwargs={"compress_level": 3})
        text.set_visible(False)
        above_footer = Bbox.from_extents(0, footer, width, height)
        self.figure.savefig(
            draft_of(pdf), format="pdf", bbox_inches=above_footer, metadata={"CreationDate": None}
        )
        for path in (png, pdf):
            replace_durably(draft_of(path), path)
        write_text(folder / f"{self.name}.tex", latex.figure(f"{self.title}. {self.caption}", self.name))

    def _shifted(self, axes: Axes, inches: float) -> Transform:
        return axes.transAxes + ScaledTranslation(0, inches, self.figure.dpi_scale_trans)

    def _add_headings(self) -> float:
        """Write each row's titles level with each other, and return the height that the rows need."""
        rows = [self.axes[first : first + self.columns] for first in range(0, len(self.axes), self.columns)]
        heights = [max(self._panels[axes].height for axes in row) for row in rows]
        self._grid.set_height_ratios(heights)
        total = sum(heights)
        for row in rows:
            notes_height = 0.05 + 0.87 * LINE * max(len(self._panels[axes].notes) for axes in row)
            title_height = LINE * max(len(self._panels[axes].title) for axes in row)
            for axes in row:
                title, notes, _, _ = self._panels[axes]
                axes.set_title("\n".join(title), pad=72 * notes_height + 1)
                style: dict[str, Any] = {"va": "top", "size": 6.5, "color": "0.3", "in_layout": False}
                axes.text(0, 1, "\n".join(notes), transform=self._shifted(axes, notes_height - 0.03), **style)
            total += notes_height + title_height + 0.45  # with the ticks and the label below
        return total

    def _add_legends(self, width: float) -> float:
        """Add one legend if some panel's holds all the others', or else one each. Return their height."""
        legends = {axes: _legend_entries(axes) for axes in self.axes}
        keys = {axes: _legend_key(*legends[axes]) for axes in self.axes}
        fullest = max(self.axes, key=lambda axes: len(keys[axes]))
        if not keys[fullest]:
            return 0
        if all(key <= keys[fullest] for key in keys.values()):
            handles, labels = legends[fullest]
            labels, columns, height = _fitted(labels, width)
            self.figure.legend(handles, labels, ncols=columns, loc="outside upper center", borderaxespad=0.2)
            return height + 0.15

        heights: dict[int, float] = defaultdict(float)
        for place, (axes, (handles, labels)) in enumerate(legends.items()):
            labels, columns, height = _fitted(labels, width / self.columns - 0.3)
            below = self._shifted(axes, -0.3)
            options: dict[str, Any] = {"bbox_to_anchor": (0.5, 0), "bbox_transform": below, "borderpad": 0}
            axes.legend(handles, labels, ncols=columns, loc="upper center", **options)
            heights[place // self.columns] = max(heights[place // self.columns], height + 0.05)
        return sum(heights.values())


def _legend_entries(axes: Axes) -> tuple[list[Line2D], list[str]]:
    """Return the lines that were given a label. matplotlib would drop a user's title that starts with `_`."""
    lines = [line for line in axes.lines if not re.fullmatch(r"_child\d+|_nolegend_", str(line.get_label()))]
    return lines, [str(line.get_label()) for line in lines]


def _legend_key(handles: Sequence[Line2D], labels: Sequence[str]) -> set[tuple[str, str]]:
    return {(label, str(line.get_color())) for line, label in zip(handles, labels, strict=True)}


def _fitted(labels: list[str], width: float) -> tuple[list[str], int, float]:
    """Return a legend's labels wrapped to a width, the columns that fit it, and their height in inches."""
    wrapped = [_wrapped([label], width - 0.3) for label in labels]
    for rows in range(1, len(labels) + 2):
        columns = [wrapped[first : first + rows] for first in range(0, len(labels), rows)]
        letters = sum(max(len(line) for lines in column for line in lines) for column in columns)
        if letters / LETTERS_PER_INCH + 0.3 * len(columns) <= width or len(columns) == 1:
            break
    height = LINE * max((sum(map(len, column)) for column in columns), default=0)
    return ["\n".join(lines) for lines in wrapped], max(1, len(columns)), height


def _wrapped(texts: Iterable[str], width: float) -> list[str]:
    letters = int(width * LETTERS_PER_INCH)
    return [line for text in texts for line in textwrap.wrap(text, letters, break_on_hyphens=False)]


Plots = Iterator[Plot]


class DrawnFigure(NamedTuple):
    png: Path
    title: str
    caption: str


def write_plots(plots: Plots, folder: Path) -> list[DrawnFigure]:
    """Draw and save the plots. Remove the figures that an earlier report wrote, but no file of the user's."""
    drawn = []
    _add_small_font()
    with matplotlib.style.context(["default", STYLE]):
        for plot in plots:
            plot.save(folder)
            drawn.append(DrawnFigure(folder / f"{plot.name}.png", plot.title, plot.caption))
    for path in set(folder.glob("*.tex")) - {figure.png.with_suffix(".tex") for figure in drawn}:
        if path.is_file() and latex.is_figure(path.read_text(encoding="utf-8", errors="replace"), path.stem):
            for suffix in (".png", ".pdf", ".tex"):
                path.with_suffix(suffix).unlink(missing_ok=True)
    return drawn


@cache
def _add_small_font() -> TemporaryDirectory[str]:
    """Give matplotlib a copy of its font with only the common letters. The cache keeps the folder alive.

    Every PDF embeds the letters that it uses. Cutting them out of the whole font is most of a report's time.
    """
    folder = TemporaryDirectory(prefix="freshper-fonts-")
    options = subset.Options(glyph_names=True, legacy_kern=True, hinting=False, layout_features=["liga"])
    options.drop_tables += ["GPOS", "GDEF", "MATH", "FFTM"]
    for name in ("DejaVuSans.ttf", "DejaVuSans-Bold.ttf"):
        whole, small = str(Path(get_data_path(), "fonts/ttf", name)), str(Path(folder.name, name))
        with subset.load_font(whole, options) as font:
            subsetter = subset.Subsetter(options)
            subsetter.populate(text=string.printable + "±×τμ–…−∞")
            subsetter.subset(font)
            subset.save_font(font, small, options)
        entry = font_manager.ttfFontProperty(FT2Font(whole))
        font_manager.fontManager.ttflist.append(replace(entry, fname=small, name=SMALL_FONT))
    return folder


def file_name(text: str) -> str:
    """Return `mine-Mine` for `mine:Mine`. A digest keeps apart the names that lose more than their colon."""
    name = re.sub(r"[^\w.]", "-", text)
    if re.fullmatch(r"[\w.:]{1,60}", text):
        return name
    return f"{name[:50]}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def tau_note(arms: Sequence[Arm]) -> str:
    decaying = [arm for arm in arms if arm.tau]
    if not decaying:
        return ""
    unit = listed((arm.age_unit for arm in decaying), " or ")
    if len({arm.tau for arm in decaying}) == 1:
        return f"τ = {decaying[0].tau_text} {unit}"
    if len({arm.method for arm in decaying}) == 1 and varied_keys(decaying) == ["tau"]:
        return f"{decaying[0].title}, τ in {unit}"
    return f"τ in {unit}: " + ", ".join(f"{arm.title} {arm.tau_text}" for arm in decaying)


def lacking_seeds(labels: Mapping[Arm, str]) -> list[str]:
    """Return notes such as `3/5 seeds: PER, FreshPER`."""
    lacking = defaultdict(list)
    for arm, label in labels.items():
        if arm.lacks_seeds:
            lacking[arm.seeds_text].append(label)
    return [f"{count} seeds: {', '.join(names)}" for count, names in sorted(lacking.items())]
