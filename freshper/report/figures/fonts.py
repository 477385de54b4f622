"""A trimmed copy of matplotlib's font.

Every PDF embeds the glyphs that it uses. Cutting them out of this copy saves 12 to 30% of a redraw's time.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from fontTools import subset
from matplotlib import font_manager, get_data_path
from matplotlib.ft2font import FT2Font

_TRIMMED = "DejaVu Sans, trimmed"
_LETTERS = "".join(map(chr, range(0x20, 0x7F))) + "±×τμ–…−∝∞"


def font_families() -> list[str]:
    """The whole font supplies any other letter."""
    _install()
    return [_TRIMMED, "DejaVu Sans"]


@cache
def _install() -> TemporaryDirectory[str]:
    """The cache keeps the folder until the process ends."""
    folder = TemporaryDirectory(prefix="freshper-fonts-")
    options = subset.Options(glyph_names=True, legacy_kern=True)
    options.drop_tables.append("FFTM")  # FontForge's timestamp, which would be dropped with a warning
    for name in ("DejaVuSans.ttf", "DejaVuSans-Bold.ttf"):
        whole, trimmed = str(Path(get_data_path(), "fonts/ttf", name)), str(Path(folder.name, name))
        with subset.load_font(whole, options) as font:
            subsetter = subset.Subsetter(options)
            subsetter.populate(text=_LETTERS)
            subsetter.subset(font)
            subset.save_font(font, trimmed, options)
        entry = font_manager.ttfFontProperty(FT2Font(whole))
        font_manager.fontManager.ttflist.append(replace(entry, fname=trimmed, name=_TRIMMED))
    return folder
