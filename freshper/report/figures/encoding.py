"""Makes a figure's PDF quick to write, and its PNG small."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from fontTools import subset
from matplotlib import font_manager, get_data_path
from matplotlib.ft2font import FT2Font
from PIL import Image

EXACT = 64  # of 256 places: the commonest colours, which are those of bands, lines and cells
_TRIMMED = "DejaVu Sans, trimmed"
_LETTERS = "".join(map(chr, range(0x20, 0x7F))) + "±×τμ–…−∝∞"


def font_families() -> list[str]:
    """A trimmed copy of matplotlib's font, and then the whole font for any other letter.

    Every PDF embeds the glyphs that it uses. Cutting them out of the copy is much quicker.
    """
    _install()
    return [_TRIMMED, "DejaVu Sans"]


@cache
def _install() -> TemporaryDirectory[str]:
    """The cache keeps the folder until the process ends."""
    folder = TemporaryDirectory(prefix="freshper-fonts-")
    options = subset.Options(
        glyph_names=True, legacy_kern=True, layout_features=["liga"], layout_scripts=["latn"]
    )
    options.hinting = False
    options.drop_tables += ["GPOS", "GDEF", "MATH"]  # slow to cut, and the old table kerns the same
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


def to_palette(png: Path) -> None:
    """Halves the file. Only soft edges are approximated: quantizing everything would tint the faint bands."""
    with Image.open(png) as opened:
        image, dots_per_inch = opened.convert("RGBA"), opened.info.get("dpi")
    pixels = np.asarray(image).view(np.uint32).ravel()
    starts = np.flatnonzero(np.r_[True, pixels[1:] != pixels[:-1]])  # a figure is mostly runs of one colour
    lengths = np.diff(starts, append=len(pixels))
    colours, colour_of_run = np.unique(pixels[starts], return_inverse=True)
    commonest = np.argsort(-np.bincount(colour_of_run, lengths), kind="stable")[:EXACT]
    common = colours[commonest]
    swatches = Image.fromarray(colours.view(np.uint8).reshape(1, -1, 4)[..., :3])
    rough = swatches.quantize(256 - EXACT, Image.Quantize.MAXCOVERAGE)
    indices = np.asarray(rough)[0] + np.uint8(len(common))
    indices[commonest] = range(len(common))
    paletted = Image.fromarray(indices[colour_of_run].repeat(lengths).reshape(image.height, image.width))
    paletted.putpalette([*common.view(np.uint8).reshape(-1, 4)[:, :3].flat, *(rough.getpalette() or [])])
    paletted.save(png, "PNG", dpi=dots_per_inch)
