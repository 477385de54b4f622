"""The figures of a study that sweeps other keys than τ."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from freshper.report.arm import Arm, grouped, least_changed, plainest, values_of, varied_keys
from freshper.report.effort import EFFORTS, Effort
from freshper.report.figures.finals import TAU, Finals, HeatMap, lead
from freshper.report.figures.pages import Page, ablation, curves_page, seed_counts, seeds_text
from freshper.report.figures.panels import Panel
from freshper.report.methods import BASELINE
from freshper.report.statistics import SEEDS_FOR_INTERVAL
from freshper.report.study import Setting, methods_of

NAMED_BY_THE_SWEEP = ("heatmap_", "sweep_")
IN_THE_WINDOW_FIGURE = ("window", "coefficients")
AXIS_KEYS = ("backbone", "capacity", "replay_ratio", "priority")  # these come first as a heat map's axes


def sweep_pages(settings: Sequence[Setting], against: Effort) -> dict[str, Page]:
    arms = [arm for setting in settings for arm in setting.arms]
    pages = {}
    for method in methods_of(settings):
        title = next(arm.name for arm in arms if arm.method == method)
        pages[f"heatmap_{file_name(method)}"] = replace(
            _heat_maps(settings, method), title=f"Heat map: {title}"
        )
    for key in sorted({key for arm in arms for key in arm.swept}):
        pages[f"sweep_{file_name(key)}"] = replace(_key_curves(settings, key, against), title=f"Sweep: {key}")
    return pages | {"compute": _compute(settings), "window": _window(settings, against)}


def file_name(text: str) -> str:
    """`mine:Mine` becomes `mine-Mine`. A digest keeps apart the names that lose more than their colon."""
    name = re.sub(r"[^\w.]", "-", text)
    if re.fullmatch(r"[\w.:]{1,60}", text):
        return name
    return f"{name[:50]}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def _key_curves(settings: Sequence[Setting], key: str, against: Effort) -> Page:
    choices, drawn_elsewhere = [], {"rtpg"} if key in IN_THE_WINDOW_FIGURE else set()
    for setting in settings:
        methods = [method for method in methods_of([setting]) if method not in (BASELINE, *drawn_elsewhere)]
        sweeps = [arms for method in methods for arms in setting.key_sweeps(method, key)]
        choices += [(setting, arms) for arms in sweeps or setting.key_sweeps(BASELINE, key)]
    return curves_page(ablation(choices, against))


def _compute(settings: Sequence[Setting]) -> Page:
    """FIFO's replay ratios, at one value of its other keys. A tuned study has its leaderboard instead."""
    panels = []
    for setting in settings:
        if not setting.is_tuned and (arms := setting.at_default_tau("fifo")):
            chosen = plainest(setting.key_sweeps("fifo", "replay_ratio")) or [least_changed(arms)]
            shown = setting.beside_baseline(chosen)
            for effort in (EFFORTS["compute"], EFFORTS["seconds"]):
                panels += ablation([(setting, chosen)], effort) if all(map(effort.is_recorded, shown)) else []
    return curves_page(panels, columns=2)


def _window(settings: Sequence[Setting], against: Effort) -> Page:
    panels: list[Panel] = []
    for setting in settings:
        sweeps = [(setting, arms) for key in IN_THE_WINDOW_FIGURE for arms in setting.key_sweeps("rtpg", key)]
        curves = ablation(sweeps, against)
        panels += curves
        if curves and "window" in varied_keys(arms := setting.at_default_tau("rtpg")):
            panels.append(Finals(setting, arms, "window"))
    has_finals = any(isinstance(panel, Finals) for panel in panels)
    return curves_page(panels, "Points: the final values, with on-policy's as a black line." * has_finals)


def _heat_maps(settings: Sequence[Setting], method: str) -> Page:
    grids = [(setting, *grid) for setting in settings for grid in _grids(setting, method)]
    largest: dict[str, float] = defaultdict(lambda: 1e-9)
    for setting, arms, _, _ in grids:
        metric = setting.spec.metric
        largest[metric] = max([largest[metric], *(abs(lead(setting, arm)) for arm in arms if arm.curves)])
    panels = [HeatMap(s, arms, across, up, largest[s.spec.metric]) for s, arms, across, up in grids]
    counts = seed_counts(panels)
    interval = ", ± the Student-t 95% interval" * (max(counts, default=0) >= SEEDS_FOR_INTERVAL)
    return Page(
        panels,
        f"Cells: the final value over {seeds_text(counts)}{interval}. "
        "Blue is better and orange worse than on-policy (grey) or, without it, than the method's mean.",
        columns=min(len(panels), 2),
    )


def _grids(setting: Setting, method: str) -> Iterator[tuple[list[Arm], str, str]]:
    """Arms that fill a table of two keys, for each value of any others."""
    arms = [replace(arm, swept=arm.swept | {TAU: arm.tau_text}) for arm in setting.arms_of(method)]
    keys = varied_keys(arms)
    if len(keys) < 2:
        return
    pair = sorted(keys, key=lambda key: (key not in AXIS_KEYS, key == TAU, -len(values_of(arms, key))))[:2]
    # On-policy's row can follow only the key that goes across.
    on_policy_keys = varied_keys(setting.arms_of(BASELINE))
    across, up = sorted(pair, key=lambda key: (key not in on_policy_keys, key))
    for grid in grouped(arms, lambda arm: arm.swept_without(across, up)):
        if len(grid) >= len(values_of(grid, across)) + len(
            values_of(grid, up)
        ):  # more than a line or a cross
            yield grid, across, up
