"""Learning curves, which arms each figure of them shows, and the curves of staleness against age."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_hex, to_rgb
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator

from freshper.analysis import paper
from freshper.analysis.measures import Cost
from freshper.analysis.staleness import FEWEST_DRAWS, by_age, usable_bins
from freshper.analysis.statistics import SEEDS_FOR_INTERVAL, band
from freshper.analysis.study import (
    Arm,
    LoadedStudy,
    Setting,
    grouped,
    main_sweep,
    measure_column,
    spelled,
    varied_keys,
    with_baselines,
    with_values,
)
from freshper.report.figures.plot import DASHES, Plot, Plots, file_name, lacking_seeds, tau_note
from freshper.report.tables import notes
from freshper.report.tables.cells import listed
from freshper.results.looks import LINE_MARKERS, is_users_own, tau_distance

MOST_CURVES = 5  # more bands than this hide each other
MARKERS_PER_CURVE = 6
CONTROLS = ("epochs", "uniform", "recency", "batch_per")  # each lacks a part of FreshPER


class Curves(NamedTuple):
    """One panel: some arms of one setting, in its metric or in another measure of an evaluation."""

    arms: list[Arm]
    test_set: str | None = None  # a named one, or "" to say in the notes that it is the setting's own
    measure: str = ""

    @property
    def setting(self) -> Setting:
        return self.arms[0].setting

    @property
    def column(self) -> str:
        return measure_column(self.test_set or "", self.measure or self.setting.metric)


def learning_curves(study: LoadedStudy, axis: Cost) -> Plots:
    """Yield the paper's five figures, and then those of the other methods, sweeps and test sets."""
    text, vision, controls = (_main_panels(study, figure) for figure in ("text", "vision", "controls"))
    taus = _in_papers_settings(paper.TAU_SETTINGS, map(_tau_sweep, study.settings))
    pairs = [setting.weight_pair(paper.WEIGHTS_TAU) for setting in study.settings]
    weights = _in_papers_settings(paper.WEIGHTS_SETTINGS, pairs)
    yield from _plot("text", "Text settings", text, axis, _where_own_methods_are(text))
    yield from _plot("vision", "Vision settings", vision, axis, _where_own_methods_are(vision))
    yield from _plot("tau", "The decay constant τ", taus, axis)
    yield from _plot("controls", "Control settings", controls, axis, _where_own_methods_are(controls))
    yield from _plot("importance_weights", "Importance weights", weights, axis)

    drawn = [set(panel.arms) for panel in text + vision + controls + taus + weights]
    title = "Controls for what helps: more updates, old data or freshness"
    yield from _plot("control_methods", title, _other_methods(study, drawn, are_controls=True), axis)
    title = "Other ways to reuse episodes"
    yield from _plot("other_methods", title, _other_methods(study, drawn, are_controls=False), axis)

    for key in sorted({key for arm in study.arms for key in arm.swept_without("tau")}):
        sweeps = []
        for setting in study.settings:
            own = [arms for method in setting.main_arms for arms in setting.sweeps(method, key)]
            sweeps += [arms for arms in own if not arms[0].is_baseline] or own
        yield from _plot(f"sweep_{file_name(key)}", f"Sweep: {key}", _ablation(sweeps), axis)

    tested = [(setting, name) for setting in study.settings for name in setting.test_sets]
    for name in sorted({name for _, name in tested if name}):
        panels = _evaluation_panels([pair for pair in tested if pair[1] == name], "")
        short_name = name if len(name) <= 60 else file_name(name)
        yield from _plot(f"test_set_{short_name}", f"Test set: {name}", panels, axis)
    for k in sorted({k for setting, name in tested for k in setting.pass_at(name)}):
        yield from _plot(f"pass_at_{k}", f"pass@{k}", _evaluation_panels(tested, f"pass@{k}"), axis)


def chosen_curves(study: LoadedStudy, arms: list[Arm], axis: Cost) -> Plots:
    """Yield the curves of the arms that a user chose. The first is in each of a setting's panels."""
    panels = []
    for setting in study.settings:
        own = [arm for arm in arms if arm.setting is setting]
        if own:
            panels += [Curves([own[0], *some]) for some in _batches(own[1:], MOST_CURVES - 1) or [[]]]
    yield from _plot("curves", "Learning curves", panels, axis)


def _batches(arms: list[Arm], size: int) -> list[list[Arm]]:
    return [arms[first : first + size] for first in range(0, len(arms), size)]


def _is_reference(arm: Arm) -> bool:
    return arm.is_baseline or arm.method == "freshper"


def _main_panels(study: LoadedStudy, figure: str) -> list[Curves]:
    """Return the paper's three methods or, if the study lacks one, as many of its own as fit."""
    groups = [list(one.main_arms.values()) for one in study.settings if one.run["figure"] == figure]
    papers = [arm for arms in groups for arm in arms if arm.method in paper.METHODS]
    has_papers = {arm.method for arm in papers} == set(paper.METHODS) and any(
        arm.has_results for arm in papers
    )

    def urgency(arm: Arm) -> tuple[bool, ...]:
        return not arm.has_results, not _is_reference(arm), not is_users_own(arm.method)

    panels = []
    for arms in groups:
        kept = papers if has_papers else sorted(arms, key=urgency)[:MOST_CURVES]
        panels.append(Curves([arm for arm in arms if arm in kept]))
    return [panel for panel in panels if panel.arms]


def _where_own_methods_are(panels: list[Curves]) -> str:
    left_out = [arm for panel in panels for arm in panel.setting.main_arms.values() if arm not in panel.arms]
    titles = listed(arm.title for arm in left_out if arm.has_results and is_users_own(arm.method))
    return f"For {titles}, see the figure other_methods." if titles else ""


def _tau_sweep(setting: Setting) -> list[Arm]:
    """Return the first method's sweep of τ: at the paper's values, or else at those nearest the default."""
    by_method = [setting.sweeps(method, "tau") for method in setting.main_arms]
    sweep = main_sweep(next(filter(None, by_method), []))
    papers = [arm for arm in sweep if arm.tau in paper.TAUS]
    if len(papers) > 1:
        return papers
    nearest = sorted(sweep, key=lambda arm: tau_distance(arm.tau, setting.run["default_tau"]))
    return [arm for arm in sweep if arm in nearest[: MOST_CURVES - 1]]


def _ablation(groups: Sequence[list[Arm]]) -> list[Curves]:
    """Return each group of arms beside its baselines, once one of those arms has a finished run."""
    if not any(arm.has_results for arms in groups for arm in arms):
        return []
    return [Curves(with_baselines(arms)) for arms in groups if arms]


def _in_papers_settings(envs: Sequence[str], groups: Iterable[list[Arm]]) -> list[Curves]:
    """Return an ablation in the paper's settings or, if they have nothing to show, in all."""
    groups = [arms for arms in groups if arms]
    return _ablation([arms for arms in groups if arms[0].setting.env in envs]) or _ablation(groups)


def _other_methods(study: LoadedStudy, drawn: list[set[Arm]], *, are_controls: bool) -> list[Curves]:
    """Return the methods that no panel has shown, a few at a time beside the baseline and FreshPER."""
    groups = []
    for setting in study.settings:
        arms = [arm for arm in setting.main_arms.values() if (arm.method in CONTROLS) == are_controls]
        arms = [arm for arm in arms if arm.method not in (*paper.METHODS, "freshper_is")]
        groups += [
            some for some in _batches(arms, MOST_CURVES - 2) if not any(set(some) <= one for one in drawn)
        ]
    if not any(arm.has_results for arms in groups for arm in arms):
        return []
    panels = []
    for arms in groups:
        references = filter(None, [arms[0].baseline, arms[0].partner("freshper")])
        panels.append(Curves(list(dict.fromkeys([*references, *arms]))))
    return panels


def _evaluation_panels(tested: list[tuple[Setting, str]], measure: str) -> list[Curves]:
    """Return the main arms on some test sets, without any whose finished runs do not all have the measure."""
    panels = []
    for setting, test_set in tested:
        column = measure_column(test_set, measure or setting.metric)
        arms = [arm for arm in setting.main_arms.values() if arm.has_recorded(column)]
        groups = [arms]
        if len(arms) > MOST_CURVES:
            others = [arm for arm in arms if not _is_reference(arm)]
            groups = [[*filter(_is_reference, arms), *some] for some in _batches(others, MOST_CURVES - 2)]
        panels += [Curves(own, test_set, measure) for own in groups if any(arm.has_results for arm in own)]
    return panels


def _plot(name: str, title: str, panels: list[Curves], axis: Cost, remark: str = "") -> Plots:
    if not any(arm.has_results for panel in panels for arm in panel.arms):
        return
    plot = Plot(name, title, len(panels))
    for axes, panel in zip(plot.axes, panels, strict=True):
        plot.heading(axes, panel.setting.title, _draw_curves(axes, panel, axis))
        plot.arms += panel.arms

    sentences = [_lines_and_bands(plot)]
    uneven = [one.setting.title for one in panels if one.setting.ends_on_other_problems(one.test_set or "")]
    if uneven:
        sentences.append(f"The last point is on other problems than the rest in {listed(uneven)}.")
    plot.explanation = listed([*sentences, remark, axis.caption], " ")
    yield plot


def _lines_and_bands(plot: Plot) -> str:
    counts = plot.seed_counts
    if counts == [1]:
        return "One seed, so no bands."
    bands = ["Student-t 95% interval"] if counts[-1] >= SEEDS_FOR_INTERVAL else []
    if counts == [2]:
        bands.append("range of the two seeds")
    elif 2 in counts:
        bands.append("range of the two seeds where only two ran")
    return f"Lines: mean of {plot.seeds_text}. Bands: {', or '.join(bands)}."


def _draw_curves(axes: Axes, panel: Curves, axis: Cost) -> list[str]:
    """Draw one panel, and return the notes that say what its legend leaves out."""
    setting, measure = panel.setting, panel.measure or panel.setting.metric
    remarks, value_label = [spelled(setting.swept), tau_note(panel.arms)], setting.metric_name.capitalize()
    if panel.test_set is not None:
        samples = f"{setting.eval_samples} samples" if setting.eval_samples > 1 else ""
        lines = [notes.set_title(setting, panel.test_set), listed([samples, notes.temperature(setting)])]
        remarks = [line[0].upper() + line[1:] for line in lines] + remarks
        value_label = notes.success_name(setting) if measure == "success" else measure
        value_label = value_label if "@" in value_label else value_label.capitalize()

    labels, means = {}, {}
    for arms in grouped(panel.arms, lambda arm: arm.title):
        varied = varied_keys(arms)
        held = arms[0].swept_without("tau", *varied) if varied else arms[0].changes
        if held:
            remarks.append(f"{arms[0].title}: {spelled(held)}")
        for place, arm in enumerate(arms):
            values = spelled({key: arm.swept[key] for key in varied})
            labels[arm] = values if varied == ["tau"] else listed([arm.title, values])
            if not arm.has_results:
                continue
            spent, curves = axis.spent(arm).mean(axis=0), arm.values(panel.column)
            means[arm] = [spent.tolist(), curves.mean(axis=0).tolist()]
            stroke, every = _stroke(arm, place, len(arms)), math.ceil(len(spent) / MARKERS_PER_CURVE)
            axes.plot(*means[arm], label=labels[arm], markevery=every, **stroke)
            if len(curves) > 1:
                low, high = band(curves, measure)
                axes.fill_between(spent, low, high, color=stroke["color"], alpha=0.12, linewidth=0)
    if not means:
        axes.text(0.5, 0.5, "No finished run", transform=axes.transAxes, ha="center", color="0.3")
        axes.set(xticks=[], yticks=[])
        return remarks

    axes.set(xlabel=axis.label, ylabel=value_label)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.yaxis.set_major_locator(MaxNLocator(6, min_n_ticks=3, steps=[1, 2, 5, 10]))
    if measure != "score" and axes.dataLim.height == 0:
        axes.set_ylim(-0.05, 1.05)  # or a flat line at 0 would get ticks at negative rates

    remarks += lacking_seeds(labels)
    same = [arms for arms in grouped(means, lambda arm: means[arm]) if len(arms) > 1]  # as in very short runs
    if same and len(same[0]) == len(means):
        return [*remarks, "All curves coincide"]
    return remarks + [f"Coinciding: {', '.join(labels[arm] for arm in arms)}" for arms in same]


def _stroke(arm: Arm, place: int, count: int) -> dict[str, Any]:
    """Return a method's colour and marker or, for one of its `count` arms, a shade from light to dark."""
    _, colour, marker = arm.style
    if count == 1:
        return {"color": colour, "marker": marker, "markeredgewidth": 0.8 if marker in LINE_MARKERS else 0}
    depth = 2 * place / (count - 1) - 1
    share, target = abs(depth) * min(0.5, 0.1 + 0.1 * count), 1 if depth < 0 else 0
    base = to_rgb("0.3" if colour == "#000000" else colour)  # black has no darker shade
    red, green, blue = ((1 - share) * part + share * target for part in base)
    return {"color": to_hex((red, green, blue)), "linestyle": DASHES[place % len(DASHES)], "linewidth": 1.4}


def staleness(study: LoadedStudy) -> Plots:
    """Yield measured KL and ESS against age, beside the paper's linear assumption and its bound."""
    arms = []
    for setting in study.settings:
        # The paper's method if it ran, and otherwise the arm that shows the widest range of ages.
        main = [
            arm for arm in setting.main_arms.values() if arm.method == "freshper" and len(usable_bins(arm))
        ]
        measured = main or [arm for arm in setting.arms if len(usable_bins(arm))]
        if measured:
            arms.append(max(measured, key=lambda arm: usable_bins(arm).age.max()))
    if not arms:
        return
    plot = Plot("staleness", "KL and ESS against age", 2 * len(arms), columns=2 if len(arms) <= 3 else 4)
    for arm, kl_axes, ess_axes in zip(arms, plot.axes[::2], plot.axes[1::2], strict=True):
        _draw_staleness(arm, kl_axes, ess_axes)
        name = with_values(arm.title, arm.swept_without("tau")) + (f", τ = {arm.tau_text}" if arm.tau else "")
        for axes in (kl_axes, ess_axes):
            plot.heading(axes, arm.setting.title, [spelled(arm.setting.swept), name])
    plot.arms = arms
    plot.explanation = (
        "KL is of the current policy from the one at an episode's birth. Each line is one evaluation "
        "interval, with its seeds pooled. Dotted: the proportional line that fits it best. Dashed: the bound "
        f"that its KL sets on ESS/n. Few draws bias ESS/n upwards, so bins of under {FEWEST_DRAWS} are left "
        "out, as is age 0."
    )
    yield plot


def _draw_staleness(arm: Arm, kl_axes: Axes, ess_axes: Axes) -> None:
    # Drift slows as the learning rate falls, so an early, a middle and a late stretch are drawn apart.
    bins, evaluated = usable_bins(arm), arm.values("iteration")[0]
    ends = sorted(set(bins.iteration))
    chosen = dict.fromkeys(int(ends[int(share * len(ends))]) for share in (0.15, 0.5, 0.85))
    for end, colour, marker in zip(chosen, ("#E69F00", "#009E73", "#0072B2"), "os^", strict=False):
        first = 1 + int(max(evaluated[evaluated < end], default=0))
        label = f"Iterations {first}–{end}" if first < end else f"Iteration {end}"
        age, kl, ess = by_age(bins[bins.iteration == end], base=2).to_numpy().T
        stroke: dict[str, Any] = {"color": colour, "marker": marker, "markeredgewidth": 0, "label": label}
        ess_axes.plot(age, ess, **stroke)
        ess_axes.plot(age, np.exp(-kl.clip(0)), color=colour, linestyle=DASHES[1], linewidth=0.9)
        age, kl = age[kl > 0], kl[kl > 0]
        if len(age):
            slope = np.exp(np.log(kl / age).mean())  # least squares on these axes
            kl_axes.plot(age, kl, **stroke)
            kl_axes.plot(age, slope * age, color=colour, linestyle=DASHES[2], linewidth=0.9)
    kl_axes.set(xscale="log", xlabel=f"Age in {arm.age_unit}", yscale="log", ylabel="KL per episode (nats)")
    ess_axes.set(xscale="log", xlabel=f"Age in {arm.age_unit}", ylim=(0, 1.04), ylabel="ESS / n")
    for log_axis in (kl_axes.xaxis, kl_axes.yaxis, ess_axes.xaxis):
        _tick_powers_of_ten(log_axis)


def _tick_powers_of_ten(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    if np.floor(np.log10(high)) - np.ceil(np.log10(low)) < 1:  # a short run spans too few of them
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())  # each tick is slow to make
