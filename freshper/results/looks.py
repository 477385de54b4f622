"""The order of settings, methods and swept values, and the title, colour and marker of each method."""

import logging
import math
import re
import sys
from collections.abc import Iterator, Mapping
from colorsys import hsv_to_rgb
from itertools import count
from typing import NamedTuple

from freshper.results.rows import Row, arm_values, setting_values
from freshper.runs.migrations import default_look

log = logging.getLogger(__name__)


class MethodStyle(NamedTuple):
    """How a method is shown. An empty colour or marker leaves the choice to the report."""

    title: str
    colour: str = ""
    marker: str = ""  # tells the methods apart in greyscale


ON_POLICY = "on_policy"
_METHODS_IN_ORDER = ["on_policy", "per", "freshper", "freshper_is", "epochs"]
_METHODS_IN_ORDER += ["uniform", "recency", "fifo", "rtpg", "freshper_auto"]
_SETTINGS_IN_ORDER = ["nq_search", "aime", "sokoban_simple", "sokoban_hard", "frozenlake"]
_SETTINGS_IN_ORDER += ["frozenlake_vlm", "geoqa", "gsm8k", "cliffwalking"]
_VALUES_IN_ORDER = ["reinforce", "grpo", "ppo", "reward", "advantage", "td", "adaptive", "fixed", "naive"]
FILLED_MARKERS, LINE_MARKERS = "hpdH8osD^vPX<>*.", "x+1234|_"
_SPARE_COLOURS = ("#CC3311", "#117733", "#AA4499", "#999933", "#44AA99", "#661100")


def _place(name: str, order: list[str]) -> int:
    return order.index(name) if name in order else len(order)


def is_users_own(method: str) -> bool:
    """Return whether a method is named by an import path."""
    return ":" in method


def method_order(method: str) -> tuple[int, bool, str]:
    """Sort the paper's methods and their controls first, then the other built-in ones, then the user's."""
    return _place(method, _METHODS_IN_ORDER), is_users_own(method), method


def value_order(value: str) -> tuple[int, float, str]:
    """Sort numbers by size, and then names, from the simplest up."""
    if re.fullmatch(r"-?\d+(\.\d+)?(e[-+]\d+)?", value):
        return 0, float(value), value
    return 1, _place(value, _VALUES_IN_ORDER), value


def run_order(run: Row) -> tuple[object, ...]:
    """Sort runs as the tables list them: by setting, method, swept values, τ and seed."""
    setting = [(key, value_order(value)) for key, value in setting_values(run).items()]
    arm = [(key, value_order(value)) for key, value in arm_values(run).items()]
    place = _place(run["env"], _SETTINGS_IN_ORDER)
    return place, run["env"], setting, method_order(run["method"]), arm, run["tau"] or 0, run["seed"]


def tau_distance(tau: float | None, other: float) -> float:
    """Return the distance on a log scale, rounded so that the last bit never breaks a tie."""
    logs = [math.log(min(value or math.inf, sys.float_info.max)) for value in (tau, other)]
    return round(abs(logs[0] - logs[1]), 9)


def usual_style(method: str) -> MethodStyle:
    return MethodStyle(**{part: value or "" for part, value in default_look(method).items()})


def method_styles(runs: list[Row]) -> dict[str, MethodStyle]:
    """Return each method's style for a whole study: the one that its specs ask for, or else its usual one."""
    wanted: dict[str, MethodStyle] = {}
    for run in sorted(runs, key=lambda run: method_order(run["method"])):
        method = run["method"]
        style = MethodStyle(*(run[f"method_{part}"] or "" for part in MethodStyle._fields))
        if any(style):
            wanted[method] = style._replace(title=" ".join(style.title.split()) or method)
        else:
            wanted.setdefault(method, usual_style(method))

    titles = [style.title for style in wanted.values()]
    reserved = {usual_style(method).title for method in _METHODS_IN_ORDER}  # claims name these in any study
    for method, style in wanted.items():
        if is_users_own(method) and (titles.count(style.title) > 1 or style.title in reserved):
            wanted[method] = style._replace(title=f"{style.title} ({method})")
    return distinct_styles(wanted)


def distinct_styles(wanted: Mapping[str, MethodStyle]) -> dict[str, MethodStyle]:
    """Fill in colours and markers so that they differ. Of two styles that clash, the first keeps its own."""
    asked_for = {style.colour.upper() for style in wanted.values()}
    spare_colours = (colour for colour in _colours() if colour not in asked_for)
    styles: dict[str, MethodStyle] = {}
    for name, (title, colour, marker) in wanted.items():
        if not colour or colour.upper() in [style.colour for style in styles.values()]:
            colour = next(spare_colours)
        if marker not in ("", *FILLED_MARKERS, *LINE_MARKERS):
            choices = " ".join(FILLED_MARKERS + LINE_MARKERS)
            log.warning("Warning: %s gets another marker, since %r is not one of %s", name, marker, choices)
            marker = ""
        if not marker or marker in [style.marker for style in styles.values()]:
            used = [style.marker for style in (*wanted.values(), *styles.values())]
            marker = min(FILLED_MARKERS, key=used.count)
        styles[name] = MethodStyle(title, colour.upper(), marker)
    return styles


def _colours() -> Iterator[str]:
    yield from _SPARE_COLOURS
    for step in count():  # steps of the golden angle spread any number of hues
        parts = hsv_to_rgb(step * 0.381966 % 1, 0.8, 0.7)
        yield "#" + bytes(round(255 * part) for part in parts).hex().upper()
