"""Sets panels, legends and a caption on a page of print width.

Places are worked out here, in inches: matplotlib's layout engines add seconds to every report.
"""

import textwrap
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, cast

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Affine2DBase, Bbox, ScaledTranslation, Transform

from freshper.io import draft_of, replace_durably, write_text
from freshper.report.figures.encoding import font_families, to_palette
from freshper.report.figures.pages import Page
from freshper.report.figures.panels import Panel, Stroke
from freshper.report.tables import latex

STYLE: dict[Any, Any] = {
    "font.size": 7,
    "text.parse_math": False,  # titles are the user's text
    "text.hinting": "no_hinting",  # slow, and of no use at this resolution
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "savefig.dpi": 200,
    "axes.titley": 1.0,  # spares a slow search for the place of a title that the axes do not have
    "axes.labelsize": 8,
    "axes.labelpad": 3,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "xtick.bottom": False,  # the grid marks the places
    "ytick.left": False,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 2.4,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
} | {f"{axis}tick.major.{key}": value for axis in "xy" for key, value in {"size": 0, "pad": 3}.items()}
AXES_SIZE_BY_COLUMNS = {1: (3.2, 2.1), 2: (2.35, 1.75), 3: (1.62, 1.35), 4: (1.2, 1.1)}
LEFT, RIGHT, BELOW = 0.62, 0.1, 0.33  # around each pair of axes, for ticks and labels
TICKS_BELOW, LABEL = 0.19, 0.17  # from the axes down to their label, and from the cell's edge to the other
LOWEST, ROW_LABEL = 0.56, 0.26  # where the vertical axis lists arms
WIDE, NARROWEST = 1.15, 1.2  # a left margin that leaves room for only two columns, and the least for axes
LINE, GAP, HANDLE = 0.135, 0.06, 0.42
LETTERS_PER_INCH, TITLE_LETTERS_PER_INCH, NAME_LETTERS_PER_INCH = 18, 13.5, 19.5

Key = dict[str, Stroke]


def save_figure(page: Page, png: Path) -> None:
    """The PNG is seen alone, so it holds its caption. The PDF is for a paper, and the `.tex` holds that."""
    pdf = png.with_suffix(".pdf")
    png.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.style.context(["default", STYLE | {"font.family": font_families()}]):
        figure, footer_height = _figure(page)
        figure.savefig(draft_of(png), format="tiff")  # uncompressed, since it is read back at once
        to_palette(draft_of(png))
        figure.texts[0].set_visible(False)
        above_footer = Bbox.from_extents(0, footer_height, *figure.get_size_inches())
        figure.savefig(draft_of(pdf), format="pdf", bbox_inches=above_footer, metadata={"CreationDate": None})
    for path in (png, pdf):
        replace_durably(draft_of(path), path)
    save_caption(png, page.title, page.caption)


def save_caption(png: Path, title: str, caption: str) -> None:
    write_text(png.with_suffix(".tex"), latex.figure(f"{title}. {caption}", png.stem))


def _figure(page: Page) -> tuple[Figure, float]:
    """With the height of its footer, which is its first text."""
    panels = page.panels
    longest_name = max((len(name) for panel in panels for name in panel.row_names()), default=0)
    left = max(LEFT, ROW_LABEL + longest_name / NAME_LETTERS_PER_INCH)
    columns = page.columns or min(len(panels), 2 if len(panels) == 4 or left > WIDE else 3)
    axes_width, axes_height = AXES_SIZE_BY_COLUMNS[columns]
    axes_width = max(NARROWEST, axes_width + LEFT - left)
    cell_width = left + axes_width + RIGHT
    width = columns * cell_width
    shared_key = _merged([panel.strokes() for panel in panels])
    figure = Figure()
    inches = _inches(figure)

    # From the bottom up, so that the page's height comes out last.
    lines = _wrapped([page.caption], width - 2 * GAP)
    figure.text(width / 2, GAP, "\n".join(lines), transform=inches, ha="center", va="bottom", color="0.3")
    y = footer_height = 2 * GAP + LINE * len(lines)
    places = []
    for first in reversed(range(0, len(panels), columns)):
        row = {left + cell_width * index: panel for index, panel in enumerate(panels[first:][:columns])}
        y += GAP
        if shared_key is None:
            y += _row_legends(figure, row, y, axes_width)
        y += BELOW
        listed = max(panel.row_height * len(panel.row_names()) for panel in row.values())
        height = max(listed, LOWEST) if listed else axes_height
        places += [(x, y, height, panel) for x, panel in row.items()]
        y += height + GAP / 2
        y += _headings(figure, row, y, axes_width + RIGHT) + GAP
    if shared_key:
        y += _legend(figure, shared_key, width / 2, y + GAP, width) + 2 * GAP

    figure.set_size_inches(width, y)
    for x, bottom, height, panel in places:
        axes = figure.add_axes((x / width, bottom / y, axes_width / width, height / y))
        # Left to itself, matplotlib measures every tick to place each label, on each save.
        axes.xaxis.set_label_coords(0.5, -TICKS_BELOW / height)
        axes.yaxis.set_label_coords((LABEL - left) / axes_width, 0.5)
        if panel.has_results:
            panel.draw(axes)
        else:
            axes.text(0.5, 0.5, "No finished run", transform=axes.transAxes, ha="center", color="0.3")
            axes.set(xticks=[], yticks=[])
    return figure, footer_height


def _inches(figure: Figure) -> Transform:
    """From the figure's corner, which moves when the footer is cropped."""
    return figure.dpi_scale_trans + ScaledTranslation(0, 0, cast(Affine2DBase, figure.transFigure))


def _headings(figure: Figure, row: dict[float, Panel], y: float, width: float) -> float:
    """Write a row's notes and, level with each other, its titles. Return their height."""
    notes = [_wrapped(panel.notes(), width) for panel in row.values()]
    titles = [textwrap.wrap(panel.title, int(width * TITLE_LETTERS_PER_INCH)) for panel in row.values()]
    notes_height = 0.85 * LINE * max(map(len, notes))
    write = partial(figure.text, y=y + notes_height, transform=_inches(figure))
    for x, note, title in zip(row, notes, titles, strict=True):
        write(x, s="\n".join(note), va="top", fontsize=6.5, color="0.3")
        write(x, s="\n".join(title), va="bottom", fontsize=8, fontweight="bold")
    return notes_height + LINE * max(map(len, titles))


def _row_legends(figure: Figure, row: dict[float, Panel], y: float, axes_width: float) -> float:
    if key := _merged([panel.strokes() for panel in row.values()]):
        span = max(row) - min(row) + axes_width
        return _legend(figure, key, min(row) + span / 2, y, span)
    return max(
        _legend(figure, panel.strokes(), x + axes_width / 2, y, axes_width) for x, panel in row.items()
    )


def _legend(figure: Figure, key: Key, x: float, y: float, width: float) -> float:
    """Centre a legend above (x, y), in as few rows as fit the width. Return its height."""
    labels = [_wrapped([label], width - HANDLE / 2) for label in key]
    for rows in range(1, len(key) + 1):
        columns = [labels[first:][:rows] for first in range(0, len(key), rows)]
        letters = sum(max(map(len, chain(*column))) for column in columns)
        if letters / LETTERS_PER_INCH + HANDLE * len(columns) <= width:
            break
    figure.legend(
        handles=[Line2D([], [], **stroke._asdict()) for stroke in key.values()],
        labels=["\n".join(lines) for lines in labels],
        ncols=len(columns),
        loc="lower center",
        bbox_to_anchor=(x, y),
        bbox_transform=_inches(figure),
    )
    return LINE * max(sum(map(len, column)) for column in columns)


def _merged(keys: list[Key]) -> Key | None:
    """One key for all these panels, if one of theirs holds the others."""
    longest = max(keys, key=len)
    return longest if all(key.items() <= longest.items() for key in keys) else None


def _wrapped(texts: list[str], width: float) -> list[str]:
    letters = int(width * LETTERS_PER_INCH)
    return [line for text in texts for line in textwrap.wrap(text, letters, break_on_hyphens=False)]
