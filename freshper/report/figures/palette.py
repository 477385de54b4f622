"""Stores a figure's PNG with a palette, which makes it about half the size."""

from pathlib import Path

import numpy as np
from PIL import Image

EXACT = 64  # of 256 places: the commonest colours, which are those of bands, lines and cells


def to_palette(png: Path) -> None:
    """Only the soft edges are approximated. Quantizing everything would tint the faint bands."""
    with Image.open(png) as opened:
        image, dots_per_inch = opened.convert("RGBA"), opened.info.get("dpi")
    rough = image.convert("RGB").quantize(256 - EXACT, Image.Quantize.MAXCOVERAGE)
    pixels = np.asarray(image).view(np.uint32)[..., 0]
    colours, counts = np.unique(pixels, return_counts=True)
    common = np.sort(colours[np.argsort(-counts, kind="stable")[:EXACT]])
    places = np.searchsorted(common, pixels).clip(max=len(common) - 1)
    indices = np.where(common[places] == pixels, places, np.asarray(rough) + len(common))
    paletted = Image.fromarray(indices.astype(np.uint8))
    paletted.putpalette([*common.view(np.uint8).reshape(-1, 4)[:, :3].flat, *(rough.getpalette() or [])])
    paletted.save(png, "PNG", dpi=dots_per_inch)
