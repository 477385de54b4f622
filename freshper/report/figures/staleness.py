"""Measured KL and ESS against age, beside the paper's linear assumption and its bound."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from freshper.report.arm import FEWEST_DRAWS, Arm
from freshper.report.figures.pages import Page
from freshper.report.figures.panels import DASHES, Panel, Stroke
from freshper.report.study import Setting
from freshper.report.values import with_values
from freshper.results.records import DriftRecord

COLOURS = ("#E69F00", "#009E73", "#0072B2")  # early, midway, late
LINEAR = Stroke("0.3", "", DASHES[2], linewidth=0.9)
BOUND = Stroke("0.3", "", DASHES[1], linewidth=0.9)


@dataclass(frozen=True)
class Profile:
    """One evaluation interval, by age. Seeds are pooled, weighted by their draws."""

    age: np.ndarray
    kl: np.ndarray
    ess: np.ndarray


def profiles(arm: Arm) -> dict[int, Profile]:
    """Of an early, a middle and a late interval. Drift slows as the rate falls, so they are never pooled."""
    bins: dict[int, dict[int, list[DriftRecord]]] = defaultdict(lambda: defaultdict(list))
    for drift in arm.usable_drifts:
        bins[drift.iteration][int(drift.age).bit_length()].append(drift)
    ends = sorted(bins)
    chosen = dict.fromkeys(ends[int(share * len(ends))] for share in (0.15, 0.5, 0.85))
    return {
        end: Profile(*np.transpose([_pooled(bins[end][age]) for age in sorted(bins[end])])) for end in chosen
    }


def _pooled(drifts: list[DriftRecord]) -> np.ndarray:
    return np.average([(d.age, d.kl, d.ess) for d in drifts], axis=0, weights=[d.draws for d in drifts])


@dataclass(frozen=True)
class StalenessPanel(Panel):
    """Of one arm."""

    @cached_property
    def profiles(self) -> dict[str, tuple[Profile, Stroke]]:
        [arm] = self.arms
        evaluated = [point.iteration for curve in arm.curves.values() for point in curve]
        labelled = {}
        for (end, profile), colour, marker in zip(profiles(arm).items(), COLOURS, "os^", strict=False):
            start = 1 + max((iteration for iteration in evaluated if iteration < end), default=0)
            labelled[f"Iterations {start}–{end}" if start < end else f"Iteration {end}"] = (
                profile,
                Stroke(colour, marker),
            )
        return labelled

    def strokes(self) -> dict[str, Stroke]:
        strokes = {label: stroke for label, (_, stroke) in self.profiles.items()}
        return strokes | {"KL ∝ age": LINEAR, "Bound, exp(−KL)": BOUND}

    def notes(self) -> list[str]:
        [arm] = self.arms
        return [
            *super().notes(),
            with_values(arm.name, arm.swept) + (f", τ = {arm.tau_text}" if arm.tau else ""),
        ]

    def label_ages(self, axes: Axes) -> None:
        axes.set(xscale="log", xlabel=f"Age in {self.arms[0].age_unit}")
        _label_log_axis(axes.xaxis)


def _label_log_axis(axis: Axis) -> None:
    """At powers of ten. A short run's values span too few of those, and get 2 and 5 times them too."""
    low, high = axis.get_view_interval()
    if np.floor(np.log10(high)) - np.ceil(np.log10(low)) < 1:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())  # each tick is slow to make


class Divergence(StalenessPanel):
    def draw(self, axes: Axes) -> None:
        for profile, stroke in self.profiles.values():
            age, kl = profile.age[profile.kl > 0], profile.kl[profile.kl > 0]
            if len(age):
                axes.plot(age, kl, **stroke._asdict())
                slope = np.exp(np.log(kl / age).mean())  # least squares on these axes
                axes.plot(age, slope * age, **LINEAR._replace(color=stroke.color)._asdict())
        self.label_ages(axes)
        axes.set(yscale="log", ylabel="KL per episode (nats)")
        _label_log_axis(axes.yaxis)


class SampleSize(StalenessPanel):
    def draw(self, axes: Axes) -> None:
        for profile, stroke in self.profiles.values():
            axes.plot(profile.age, profile.ess, **stroke._asdict())
            axes.plot(
                profile.age, np.exp(-profile.kl.clip(0)), **BOUND._replace(color=stroke.color)._asdict()
            )
        self.label_ages(axes)
        axes.set(ylim=(0, 1.04), ylabel="ESS / n")


def staleness_page(settings: Sequence[Setting]) -> Page:
    chosen = [(setting, [arm]) for setting in settings if (arm := _stalest(setting))]
    return Page(
        [kind(setting, arms) for setting, arms in chosen for kind in (Divergence, SampleSize)],
        "KL is of the current policy from the one at an episode's birth. Each line is one evaluation "
        "interval, with its seeds pooled. Dotted: the proportional line that fits it best. Dashed: the bound "
        f"that its KL sets on ESS/n. Few draws bias ESS/n upwards, so bins of under {FEWEST_DRAWS} are left "
        "out, as is age 0.",
        columns=2 if len(chosen) <= 3 else 4,
    )


def _stalest(setting: Setting) -> Arm | None:
    """The paper's method if it ran, and otherwise the arm that shows the widest range of ages."""
    main = [arm for arm in setting.main_arms() if arm.method == "freshper" and arm.usable_drifts]
    measured = main or [arm for arm in setting.arms if arm.usable_drifts]
    return max(measured, key=lambda arm: max(drift.age for drift in arm.usable_drifts), default=None)
