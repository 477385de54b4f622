"""What each arm replayed, and how stale that had become."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator, NullLocator, PercentFormatter

from freshper.analysis.staleness import FEWEST_DRAWS, by_age, usable_bins
from freshper.analysis.study import Arm, LoadedStudy
from freshper.report.figures.curves import Look, few_at_a_time, looks_of
from freshper.report.figures.plot import DASHES, Plot
from freshper.report.tables.cells import listed

STAGES = {0.15: ("Early in the run", "0.7", "v"), 0.85: ("Late in the run", "0.35", "^")}
MOST_VARIANTS = 12  # more shades cannot be told apart, so then a method's arms all look alike
GUIDE: dict[str, Any] = {"linewidth": 0.8, "marker": ""}
BOLD, THIN = {"linewidth": 1.6, "zorder": 3}, {"linewidth": 0.7, "markersize": 2.4}


def replayed(study: LoadedStudy) -> Iterator[Plot]:
    """Yield the success of each method's replayed episodes against their age, and how the draws fell."""
    groups = [[arm for arm in one.main_arms.values() if len(arm.replayed)] for one in study.settings]
    panels = [panel.arms for arms in groups if arms for panel in few_at_a_time([], arms)]
    plot = Plot("replayed", "What was replayed", columns=2 if len(panels) <= 3 else 4)
    for looks in looks_of(panels):
        _draw_replayed(plot, looks)
    plot.explanation = (
        "Success: the share of replayed episodes that had succeeded, by their age when drawn. A marker's "
        "area gives that age's share of the draws, and the dotted line is the success of all episodes in "
        "the log. Draws: the share of all replays that went to the most replayed episodes. The grey diagonal "
        "would be an even spread. Seeds are pooled over the whole run, and ages are in bins that double."
    )
    yield plot


def _draw_replayed(plot: Plot, looks: dict[Arm, Look]) -> None:
    arms = list(looks)
    so_far = listed(looks[arm].label for arm in arms if not arm.has_results)
    note = f"From unfinished runs: {so_far}" if so_far else ""
    age_axes, draw_axes = plot.panel(arms, note), plot.panel(arms, note)
    plot.shows_unfinished |= bool(so_far)
    age_axes.set_xscale("symlog", base=4, linthresh=1, linscale=0.4)
    draw_axes.plot([0, 1], [0, 1], color="0.7", **GUIDE)
    for arm, (label, stroke) in looks.items():
        # A short run has only young episodes, so it is never pooled with a finished one.
        rows = arm.replayed[arm.replayed.seed.isin(arm.seeds)] if arm.has_results else arm.replayed
        ages, counts = rows[rows.by == "age"], rows[rows.by == "replays"]
        if ages.empty or counts.empty:
            continue
        ages = ages.assign(age=ages.value * ages.total).groupby(np.frexp(ages.value)[1])
        age, solved, draws = ages[["age", "solved", "total"]].sum().to_numpy().T
        age_axes.plot(age / draws, solved / draws, **stroke | GUIDE)
        dots = {"color": stroke["color"], "marker": stroke["marker"], "lw": stroke["markeredgewidth"]}
        age_axes.scatter(age / draws, solved / draws, 3 + 120 * draws / draws.sum(), alpha=0.8, **dots)
        age_axes.axhline(counts.solved.sum() / counts.total.sum(), color=stroke["color"], ls=":", **GUIDE)

        episodes = counts.groupby("value").total.sum().sort_index(ascending=False)
        x, y = np.cumsum([[0, *episodes], [0, *(episodes * episodes.index)]], axis=1)
        [plot.legend[label]] = draw_axes.plot(x / x[-1], y / max(1, y[-1]), markevery=0.25, **stroke)
    unit = listed((arm.age_unit for arm in arms), " or ")
    oldest = max(arm.replayed.value[arm.replayed.by == "age"].max() for arm in arms)
    age_axes.set(xlabel=f"Age in {unit}", xlim=(-0.3, 1.5 * oldest + 1), ylabel="Success", ylim=(-0.06, 1.06))
    age_axes.xaxis.set_major_formatter("{x:g}")
    draw_axes.set(xlabel="Episodes, most replayed first", xticks=[0, 0.5, 1], ylabel="Draws")
    for axis in (age_axes.yaxis, draw_axes.xaxis, draw_axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, 0))


def staleness(study: LoadedStudy) -> Iterator[Plot]:
    """Yield measured KL and ESS against age, beside the paper's linear assumption and its bound."""
    plot = Plot("staleness", "KL and ESS against age", columns=2 if len(study.settings) <= 3 else 4)
    groups = [[arm for arm in setting.arms if len(usable_bins(arm))] for setting in study.settings]
    panels = looks_of([arms for arms in groups if arms])
    variants = {look.label for looks in panels for arm, look in looks.items() if look.label != arm.title}
    if len(variants) > MOST_VARIANTS:
        panels = [{arm: looks_of([[arm]])[0][arm] for arm in looks} for looks in panels]
    for looks in panels:
        _draw_staleness(plot, looks)
    plot.explanation = (
        "KL is of the current policy from the one at an episode's birth. Each arm's line is the evaluation "
        "interval in the middle of its runs, with its seeds pooled. The bold arm also has an early and a "
        "late one. Its thin dotted lines are the proportional ones that fit best, and its thin dashed lines "
        f"the bound that KL sets on ESS/n. Few draws bias ESS/n upwards, so bins of under {FEWEST_DRAWS} "
        "are left out, as is age 0."
    )
    yield plot


def _draw_staleness(plot: Plot, looks: dict[Arm, Look]) -> None:
    arms, bins = list(looks), {arm: usable_bins(arm) for arm in looks}

    def end_at(share: float, arm: Arm) -> int:
        ends = sorted(set(bins[arm].iteration))
        return int(ends[int(share * len(ends))])

    # The paper's method if it ran, and otherwise the arm that shows the widest range of ages.
    freshper = arms[0].setting.main_arms.get("freshper")
    named = freshper if freshper in arms else max(arms, key=lambda arm: bins[arm].age.max())
    # Drift slows as the learning rate falls, so an early, a middle and a late stretch are drawn apart.
    stages = {
        end_at(share, named): Look(stage, {"color": colour, "marker": marker, "markeredgewidth": 0})
        for share, (stage, colour, marker) in STAGES.items()
    }
    stages = dict(sorted((stages | {end_at(0.5, named): looks[named]}).items()))
    lines = [(arm, end_at(0.5, arm), look) for arm, look in looks.items() if arm is not named]
    lines += [(named, end, look) for end, look in stages.items()]

    note = f"Bold: {named.title}, up to iterations {listed(map(str, stages))}"
    kl_axes, ess_axes = plot.panel([named], note), plot.panel([named], note)
    plot.arms += arms
    for arm, end, (label, stroke) in lines:
        age, kl, ess = by_age(bins[arm][bins[arm].iteration == end], base=2).to_numpy().T
        stroke = stroke | (BOLD if arm is named else THIN)
        [plot.legend[label]] = ess_axes.plot(age, ess, **stroke)
        if arm is named:
            ess_axes.plot(age, np.exp(-kl.clip(0)), color=stroke["color"], linestyle=DASHES[1], **GUIDE)
        age, kl = age[kl > 0], kl[kl > 0]
        kl_axes.plot(age, kl, **stroke)
        if arm is named and len(age):
            slope = np.exp(np.log(kl / age).mean())  # least squares on these axes
            kl_axes.plot(age, slope * age, color=stroke["color"], linestyle=DASHES[2], **GUIDE)
    age_label = "Age in " + listed((arm.age_unit for arm in arms), " or ")
    kl_axes.set(xscale="log", xlabel=age_label, yscale="log", ylabel="KL per episode (nats)")
    ess_axes.set(xscale="log", xlabel=age_label, ylim=(0, 1.04), ylabel="ESS / n")
    for axis in (kl_axes.xaxis, kl_axes.yaxis, ess_axes.xaxis):
        low, high = axis.get_view_interval()
        if np.floor(np.log10(high)) - np.ceil(np.log10(low)) < 1:  # a short run spans too few powers of ten
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())  # each tick is slow to make
