"""The coloured cells that heat maps are made of."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Rectangle
from matplotlib.typing import ColorType

# Light enough for black text throughout, and safe for the colour-blind.
WORSE_TO_BETTER = LinearSegmentedColormap.from_list("gain", ["#EFA050", "#FFFFFF", "#5AA5D8"])


def draw_cell(
    axes: Axes,
    place: tuple[int, int],
    lines: Sequence[str],
    colour: ColorType,
    font_size: float,
    *,
    is_bold: bool = False,
) -> None:
    x, y = place
    axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=colour, edgecolor="0.8", linewidth=0.4))
    weight = "bold" if is_bold else "normal"
    axes.text(x, y, "\n".join(lines), ha="center", va="center", fontsize=font_size, fontweight=weight)


def frame_cells(axes: Axes, columns: Mapping[int, str], rows: Mapping[int, str]) -> None:
    """Name the columns and rows, which are given by their place, and fit the axes to them."""
    axes.set_xticks([*columns], columns.values())
    axes.set_yticks([*rows], rows.values(), fontsize=5.8)
    axes.set(xlim=(min(columns) - 0.5, max(columns) + 0.5), ylim=(min(rows) - 0.5, max(rows) + 0.5))
    axes.tick_params(pad=1.5)
    axes.grid(False)
    axes.spines[:].set_visible(False)
