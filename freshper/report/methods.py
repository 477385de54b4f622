"""The order of a study's methods, and the title, colour and marker of each in every table and figure."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from colorsys import hsv_to_rgb
from itertools import count
from typing import NamedTuple

log = logging.getLogger(__name__)

BASELINE = "on_policy"
CONTROLS = ("epochs", "uniform", "recency", "batch_per")  # each lacks a part of FreshPER
FILLED_MARKERS, LINE_MARKERS = "hpdH8osD^vPX<>*.", "x+1234|_"
_SPARE_COLOURS = ("#CC3311", "#117733", "#AA4499", "#999933", "#44AA99", "#661100")  # Paul Tol's


class MethodStyle(NamedTuple):
    """An empty colour or marker leaves the choice to the report."""

    title: str
    colour: str = ""
    marker: str = ""  # tells the methods apart in greyscale


# For files whose specs have no `look`. Okabe and Ito's palette, a grey, and two of Paul Tol's colours.
_BEFORE_LOOKS = {
    "on_policy": MethodStyle("On-policy", "#000000", "o"),
    "per": MethodStyle("PER", "#E69F00", "s"),
    "freshper": MethodStyle("FreshPER", "#0072B2", "D"),
    "freshper_is": MethodStyle("FreshPER+IS", "#CC79A7", "^"),
    "epochs": MethodStyle("Epochs", "#999999", "v"),
    "uniform": MethodStyle("Uniform", "#56B4E9", "P"),
    "recency": MethodStyle("Recency", "#009E73", "X"),
    "fifo": MethodStyle("FIFO", "#D55E00", "<"),
    "rtpg": MethodStyle("RT-PG", "#882255", ">"),
    "freshper_auto": MethodStyle("FreshPER auto", "#332288", "*"),
}


def default_style(method: str) -> MethodStyle:
    return _BEFORE_LOOKS.get(method, MethodStyle(method))


def is_users_own(method: str) -> bool:
    """A user's method is named by its import path."""
    return ":" in method


def method_order(method: str) -> tuple[int, bool, str]:
    """The paper's methods and their controls, then the other built-in ones, then the user's."""
    first = list(_BEFORE_LOOKS)
    return first.index(method) if method in first else len(first), is_users_own(method), method


def in_order(methods: Iterable[str]) -> list[str]:
    return sorted(set(methods), key=method_order)


def distinct_styles(wanted: Mapping[str, MethodStyle]) -> dict[str, MethodStyle]:
    """Each method's style, changed only so far that no two share a title or a colour.

    A subclass may inherit its parent's look, so of two that clash the earlier in the tables keeps its own.
    """
    titles = {method: " ".join(style.title.split()) or method for method, style in wanted.items()}
    papers = {style.title for style in _BEFORE_LOOKS.values()}  # claims and notes name these in any study
    reserved = {style.colour.upper() for style in wanted.values()}
    spare_colours = (colour for colour in _colours() if colour not in reserved)
    styles: dict[str, MethodStyle] = {}
    for method in in_order(wanted):
        title, colour, marker = titles[method], wanted[method].colour.upper(), _marker(method, wanted[method])
        if is_users_own(method) and (title in papers or [*titles.values()].count(title) > 1):
            title += f" ({method})"
        while any(title == other.title for other in styles.values()):
            title += f" ({method})"
        if not colour or any(colour == other.colour for other in styles.values()):
            colour = next(spare_colours)
        if not marker or any(marker == other.marker for other in styles.values()):
            used = [other.marker for other in (*wanted.values(), *styles.values())]
            marker = min(FILLED_MARKERS, key=used.count)
        styles[method] = MethodStyle(title, colour, marker)
    return styles


def _marker(method: str, style: MethodStyle) -> str:
    """A marker is no reason to refuse a finished study."""
    if style.marker in ("", *FILLED_MARKERS, *LINE_MARKERS):
        return style.marker
    choices = " ".join(FILLED_MARKERS + LINE_MARKERS)
    log.warning("Warning: %s gets another marker, since %r is not one of %s", method, style.marker, choices)
    return ""


def _colours() -> Iterator[str]:
    yield from _SPARE_COLOURS
    for step in count():  # steps of the golden angle spread any number of hues
        yield (
            "#" + bytes(round(255 * part) for part in hsv_to_rgb(step * 0.381966 % 1, 0.8, 0.7)).hex().upper()
        )
