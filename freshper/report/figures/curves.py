"""Learning curves, which arms each figure of them shows, and the curves of staleness against age."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator

from freshper.analysis import paper
from freshper.analysis import study as studies
from freshper.analysis.measures import Cost
from freshper.analysis.staleness import FEWEST_DRAWS, by_age, usable_bins
from freshper.analysis.statistics import band
from freshper.analysis.study import Arm, LoadedStudy, Setting, Values, distinctions, grouped, with_values
from freshper.report.figures.plot import DASHES, Plot, file_name
from freshper.report.tables import notes
from freshper.report.tables.cells import listed
from freshper.results.looks import LINE_MARKERS, is_users_own, tau_distance, value_order

MOST_CURVES = 5  # more bands than this hide each other
MARKERS_PER_CURVE = 6
STAGES = {0.15: ("Early", "#E69F00", "o"), 0.5: ("Middle", "#009E73", "s"), 0.85: ("Late", "#0072B2", "^")}


class Curves(NamedTuple):
    """One panel: some arms of one setting, in its metric or in another measure of an evaluation."""

    arms: list[Arm]
    test_set: str = ""
    measure: str = ""


def learning_curves(study: LoadedStudy, axis: Cost) -> Iterator[Plot]:
    """Yield the paper's five figures, and then those of the other methods, sweeps and test sets."""
    taus = _in_papers_settings(paper.TAU_SETTINGS, map(_tau_sweep, study.settings))
    pairs = [setting.weight_pair(paper.WEIGHTS_TAU) for setting in study.settings]
    figures = {
        ("text", "Text settings"): _main_panels(study, "text"),
        ("vision", "Vision settings"): _main_panels(study, "vision"),
        ("tau", "The decay constant τ"): taus,
        ("controls", "Control settings"): _main_panels(study, "controls"),
        ("importance_weights", "Importance weights"): _in_papers_settings(paper.WEIGHTS_SETTINGS, pairs),
    }
    drawn = {arm for panels in figures.values() for panel in panels for arm in panel.arms}
    figures["other_methods", "Other methods, and controls for FreshPER"] = others = []
    for setting in study.settings:
        arms = [arm for arm in setting.main_arms.values() if arm.has_results and arm not in drawn]
        if arms:
            others += _few_at_a_time([arms[0].baseline, arms[0].partner("freshper")], arms)

    for key in sorted({key for arm in study.arms for key in arm.swept_without("tau")}):
        sweeps = []
        for setting in study.settings:
            own = setting.sweeps(key)
            sweeps += [arms for arms in own if not arms[0].is_baseline] or own
        figures[f"sweep_{file_name(key)}", f"Sweep: {key}"] = _ablation(sweeps)

    for setting in study.settings:
        for name in setting.test_sets:
            measures = {f"pass@{k}": (f"pass_at_{k}", f"pass@{k}") for k in setting.pass_at(name)}
            if name:
                short_name = name if len(name) <= 60 else file_name(name)
                measures[setting.metric] = f"test_set_{short_name}", f"Test set: {name}"
            for measure, figure in measures.items():
                column = studies.measure_column(name, measure)
                arms = [arm for arm in setting.main_arms.values() if arm.has_recorded(column)]
                panels = _few_at_a_time([arm for arm in arms if _is_reference(arm)], arms) if arms else []
                figures.setdefault(figure, []).extend(Curves(one.arms, name, measure) for one in panels)

    for (name, title), panels in figures.items():
        yield _plot(name, title, panels, axis)


def chosen_curves(study: LoadedStudy, arms: list[Arm], axis: Cost) -> Iterator[Plot]:
    """Yield the curves of the arms that a user chose. The first is in each of a setting's panels."""
    groups = [[arm for arm in arms if arm.setting is setting] for setting in study.settings]
    panels = [panel for own in groups if own for panel in _few_at_a_time(own[:1], own)]
    yield _plot("curves", "Learning curves", panels, axis)


def _few_at_a_time(references: Sequence[Arm | None], arms: list[Arm]) -> list[Curves]:
    """Return as many panels as the arms need, each of which starts with the references."""
    first = list(dict.fromkeys(filter(None, references)))
    others, size = [arm for arm in arms if arm not in first], MOST_CURVES - len(first)
    return [Curves(first + others[start : start + size]) for start in range(0, len(others) or 1, size)]


def _is_reference(arm: Arm) -> bool:
    return arm.is_baseline or arm.method == "freshper"


def _main_panels(study: LoadedStudy, figure: str) -> list[Curves]:
    """Return the paper's three methods or, if the study lacks one, as many of its own as fit."""
    groups = [list(one.main_arms.values()) for one in study.settings if one.run["figure"] == figure]
    papers = [arm for arms in groups for arm in arms if arm.method in paper.METHODS]
    has_all = {arm.method for arm in papers} == set(paper.METHODS) and any(arm.has_results for arm in papers)

    def urgency(arm: Arm) -> tuple[bool, ...]:
        return not arm.has_results, not _is_reference(arm), not is_users_own(arm.method)

    panels = []
    for arms in groups:
        kept = papers if has_all else sorted(arms, key=urgency)[:MOST_CURVES]
        panels.append(Curves([arm for arm in arms if arm in kept]))
    return [panel for panel in panels if panel.arms]


def _tau_sweep(setting: Setting) -> list[Arm]:
    """Return the first method's sweep of τ: at the paper's values, or else at those nearest the default."""
    sweeps = setting.sweeps("tau")
    sweep = studies.main_sweep([arms for arms in sweeps if arms[0].method == sweeps[0][0].method])
    papers = [arm for arm in sweep if arm.tau in paper.TAUS]
    if len(papers) > 1:
        return papers
    nearest = sorted(sweep, key=lambda arm: tau_distance(arm.tau, setting.run["default_tau"]))
    return [arm for arm in sweep if arm in nearest[: MOST_CURVES - 1]]


def _ablation(groups: Sequence[list[Arm]]) -> list[Curves]:
    """Return each group of arms beside its baselines, once one of those arms has a finished run."""
    if not any(arm.has_results for arms in groups for arm in arms):
        return []
    return [Curves(studies.with_baselines(arms)) for arms in groups if arms]


def _in_papers_settings(envs: Sequence[str], groups: Iterable[list[Arm]]) -> list[Curves]:
    """Return an ablation in the paper's settings or, if they have nothing to show, in all."""
    groups = [arms for arms in groups if arms]
    return _ablation([arms for arms in groups if arms[0].setting.env in envs]) or _ablation(groups)


def _plot(name: str, title: str, panels: list[Curves], axis: Cost) -> Plot:
    plot = Plot(name, title)
    # The same values get the same shade in every panel, so that one legend serves them all.
    arms = [pair for panel in panels for pair in distinctions(panel.arms)[0].items()]
    variants = [(arm.title, values) for arm, values in arms if values]
    variants.sort(key=lambda variant: [(key, value_order(value)) for key, value in variant[1].items()])
    for panel in panels:
        _draw_curves(plot, panel, axis, [same[0] for same in grouped(variants, repr)])
    bands = "Bands: Student-t 95% interval or, of two seeds, their range."
    plot.explanation = f"Lines: the mean over seeds. {bands} {axis.caption}".strip()
    return plot


def _draw_curves(plot: Plot, panel: Curves, axis: Cost, variants: list[tuple[str, Values]]) -> None:
    setting, (values, _) = panel.arms[0].setting, distinctions(panel.arms)
    measure = panel.measure or setting.metric
    labels = {arm: with_values(arm.title, values[arm]) for arm in panel.arms if arm.has_results}
    curves = {arm: arm.values(studies.measure_column(panel.test_set, measure)) for arm in labels}
    spent = {arm: axis.spent(arm).mean(axis=0).tolist() for arm in labels}
    means = {arm: (spent[arm], curves[arm].mean(axis=0).tolist()) for arm in labels}

    remarks = [f"Test set {panel.test_set}" if panel.test_set else "", notes.temperature(setting)]
    for same in grouped(means, means.get):  # as in very short runs
        if len(same) > 1:
            remarks.append(f"Coinciding: {listed(labels[arm] for arm in same)}")
    if setting.ends_on_other_problems(panel.test_set):
        remarks.append("The last point is on other problems")
    axes = plot.panel(panel.arms, *remarks)
    if not labels:
        axes.text(0.5, 0.5, "No finished run", transform=axes.transAxes, ha="center", color="0.3")
        axes.set(xticks=[], yticks=[])
        return

    for arm, (x, mean) in means.items():
        stroke = _stroke(arm, values[arm], [own for title, own in variants if title == arm.title])
        every = math.ceil(len(x) / MARKERS_PER_CURVE)
        [plot.legend[labels[arm]]] = axes.plot(x, mean, markevery=every, **stroke)
        if len(arm.seeds) > 1:
            axes.fill_between(x, *band(curves[arm], measure), color=stroke["color"], alpha=0.12, lw=0)
    label = notes.success_name(setting) if panel.measure == "success" else panel.measure
    axes.set(xlabel=axis.label, ylabel=label or setting.metric_name.capitalize())
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.yaxis.set_major_locator(MaxNLocator(6, min_n_ticks=3, steps=[1, 2, 5, 10]))
    if measure != "score" and axes.dataLim.height == 0:
        axes.set_ylim(-0.05, 1.05)  # or a flat line at 0 would get ticks at negative rates


def _stroke(arm: Arm, values: Values, variants: list[Values]) -> dict[str, Any]:
    """Return a method's colour and marker or, for one of its variants, a shade from light to dark."""
    _, colour, marker = arm.style
    if not values:
        return {"color": colour, "marker": marker, "markeredgewidth": 0.8 if marker in LINE_MARKERS else 0}
    place, count = variants.index(values), len(variants)
    depth = 2 * place / max(1, count - 1) - 1
    share, target = abs(depth) * min(0.5, 0.1 + 0.1 * count), 1 if depth < 0 else 0
    base = to_rgb("0.3" if colour == "#000000" else colour)  # black has no darker shade
    shade = tuple((1 - share) * part + share * target for part in base)
    return {"color": shade, "linestyle": DASHES[place % len(DASHES)], "linewidth": 1.4}


def staleness(study: LoadedStudy) -> Iterator[Plot]:
    """Yield measured KL and ESS against age, beside the paper's linear assumption and its bound."""
    plot = Plot("staleness", "KL and ESS against age", columns=2 if len(study.settings) <= 3 else 4)
    for setting in study.settings:
        # The paper's method if it ran, and otherwise the arm that shows the widest range of ages.
        measured = [arm for arm in setting.arms if len(usable_bins(arm))]
        measured = [arm for arm in measured if arm is setting.main_arms.get("freshper")] or measured
        if measured:
            _draw_staleness(plot, max(measured, key=lambda arm: usable_bins(arm).age.max()))
    plot.explanation = (
        "KL is of the current policy from the one at an episode's birth. Each line is one evaluation "
        "interval, with its seeds pooled. Dotted: the proportional line that fits it best. Dashed: the bound "
        f"that its KL sets on ESS/n. Few draws bias ESS/n upwards, so bins of under {FEWEST_DRAWS} are left "
        "out, as is age 0."
    )
    yield plot


def _draw_staleness(plot: Plot, arm: Arm) -> None:
    # Drift slows as the learning rate falls, so an early, a middle and a late stretch are drawn apart.
    bins = usable_bins(arm)
    ends = sorted(set(bins.iteration))
    chosen = {int(ends[int(share * len(ends))]): stage for share, stage in STAGES.items()}
    note = f"{arm.title}, up to iterations {listed(map(str, chosen))}"
    kl_axes, ess_axes = plot.panel([arm], note), plot.panel([arm], note)
    for end, (stage, colour, marker) in chosen.items():
        age, kl, ess = by_age(bins[bins.iteration == end], base=2).to_numpy().T
        stroke: dict[str, Any] = {"color": colour, "marker": marker, "markeredgewidth": 0}
        [plot.legend[stage]] = ess_axes.plot(age, ess, **stroke)
        ess_axes.plot(age, np.exp(-kl.clip(0)), color=colour, linestyle=DASHES[1], linewidth=0.9)
        age, kl = age[kl > 0], kl[kl > 0]
        if len(age):
            slope = np.exp(np.log(kl / age).mean())  # least squares on these axes
            kl_axes.plot(age, kl, **stroke)
            kl_axes.plot(age, slope * age, color=colour, linestyle=DASHES[2], linewidth=0.9)
    kl_axes.set(xscale="log", xlabel=f"Age in {arm.age_unit}", yscale="log", ylabel="KL per episode (nats)")
    ess_axes.set(xscale="log", xlabel=f"Age in {arm.age_unit}", ylim=(0, 1.04), ylabel="ESS / n")
    for axis in (kl_axes.xaxis, kl_axes.yaxis, ess_axes.xaxis):
        low, high = axis.get_view_interval()
        if np.floor(np.log10(high)) - np.ceil(np.log10(low)) < 1:  # a short run spans too few powers of ten
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())  # each tick is slow to make
