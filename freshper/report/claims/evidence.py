"""From a comparison and a measure to effects: in each setting, and over settings."""

from collections.abc import Callable, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from freshper.report.arm import Arm
from freshper.report.claims.comparisons import Chooser, Comparison, minus, tau_grid
from freshper.report.claims.measures import Measure, final
from freshper.report.claims.verdicts import Evidence, Finding
from freshper.report.decay import Condition, conditions_by_task
from freshper.report.statistics import SEEDS_FOR_INTERVAL, shared_seeds, weighted_sum
from freshper.report.study import Setting

Gather = Callable[[Sequence[Setting]], Evidence]
Among = Callable[[Setting], bool]


class SeedEffects(NamedTuple):
    setting: Setting
    arms: str
    per_seed: np.ndarray


def is_control(setting: Setting) -> bool:
    return setting.spec.figure == "controls"


def pooled(choose: Chooser, measure: Measure, among: Among = lambda _: True) -> Gather:
    """The mean over settings, each with equal weight. Controls count only where there is nothing else."""

    def gather(settings: Sequence[Setting]) -> Evidence:
        observed = _observe_all([*filter(among, settings)], choose, measure)
        counted = _with_seeds_enough([one for one in observed if not is_control(one.setting)] or observed)
        return _evidence(counted, observed)

    return gather


def contrasted(choose: Chooser, measure: Measure, among: Among, rest: Among) -> Gather:
    """The mean over some settings minus the mean over others."""

    def gather(settings: Sequence[Setting]) -> Evidence:
        first, second = (
            _with_seeds_enough(_observe_all([*filter(side, settings)], choose, measure))
            for side in (among, rest)
        )
        return Evidence(_finding(first, second) if first and second else None, [])

    return gather


def over_conditions(choose: Callable[[Sequence[Condition]], Comparison | None]) -> Gather:
    """The mean in final success over the tasks that have several conditions, control settings included."""

    def gather(settings: Sequence[Setting]) -> Evidence:
        chosen = ((task[-1].setting, choose(task)) for task in conditions_by_task(settings) if len(task) > 1)
        found = (_observe(setting, comparison, final) for setting, comparison in chosen if comparison)
        observed = [one for one in found if len(one.per_seed)]
        return _evidence(_with_seeds_enough(observed), observed)

    return gather


def regret_of_one_tau(settings: Sequence[Setting]) -> Evidence:
    """What the best single τ loses, in its worst setting, to the best other τ there.

    The ends come from simultaneous intervals of all pairs, so the choice of τ needs no further allowance.
    """
    grids = [(s, {arm.tau: arm for arm in tau_grid(s, s.main_arm("freshper"))}) for s in settings]
    grids = [(setting, grid) for setting, grid in grids if len(grid) > 1 and shared_seeds(*grid.values())]
    seeded = [(s, grid) for s, grid in grids if len(shared_seeds(*grid.values())) >= SEEDS_FOR_INTERVAL]
    grids = seeded if len(seeded) > 1 else grids
    taus = [tau for _, first in grids[:1] for tau in first if all(tau in grid for _, grid in grids)]
    if len(grids) < 2 or len(taus) < 2:
        return Evidence(None, [])
    looks = len(grids) * len(taus) * (len(taus) - 1) // 2

    def lead(setting: Setting, other: Arm, arm: Arm) -> Finding:
        return _finding([_observe(setting, minus(other, arm), final)], looks=looks)

    leads: dict[float | None, list[Finding]] = {tau: [] for tau in taus}
    for tau, other in permutations(taus, 2):
        leads[tau] += [lead(setting, grid[other], grid[tau]) for setting, grid in grids]
    seeds = min(finding.seeds for findings in leads.values() for finding in findings)
    values = [[(f.effect, *(f.interval or (np.nan, np.nan))) for f in row] for row in leads.values()]
    effect, low, high = np.max(values, axis=1).min(axis=0).tolist()
    arms = f"FreshPER, τ = {', '.join(grids[0][1][tau].tau_text for tau in taus)}"
    interval = (low, high) if seeds >= SEEDS_FOR_INTERVAL else None
    return Evidence(Finding([setting for setting, _ in grids], arms, seeds, effect, interval), [])


def _observe_all(settings: Sequence[Setting], choose: Chooser, measure: Measure) -> list[SeedEffects]:
    observed = (_observe(s, comparison, measure) for s in settings if (comparison := choose(s)))
    return [one for one in observed if len(one.per_seed)]


def _observe(setting: Setting, comparison: Comparison, measure: Measure) -> SeedEffects:
    weights, arms = zip(*comparison.terms, strict=True)
    seeds = shared_seeds(*arms)
    per_seed = np.dot(weights, measure(arms, seeds)) if seeds else np.empty(0)
    return SeedEffects(setting, comparison.name, per_seed[~np.isnan(per_seed)])


def _with_seeds_enough(observed: list[SeedEffects]) -> list[SeedEffects]:
    """Failing any, all of them: they still give an effect, though no interval."""
    return [one for one in observed if len(one.per_seed) >= SEEDS_FOR_INTERVAL] or observed


def _evidence(counted: Sequence[SeedEffects], observed: Sequence[SeedEffects]) -> Evidence:
    return Evidence(_finding(counted) if counted else None, [_finding([one]) for one in observed])


def _finding(added: Sequence[SeedEffects], taken: Sequence[SeedEffects] = (), looks: int = 1) -> Finding:
    observed = [*added, *taken]
    weights = [1 / len(added) for _ in added] + [-1 / len(taken) for _ in taken]
    total = weighted_sum([one.per_seed for one in observed], weights, looks)
    return Finding(
        [one.setting for one in observed],
        "; ".join(dict.fromkeys(one.arms for one in observed)),
        min(len(one.per_seed) for one in observed),
        total.mean,
        None if total.margin is None else (total.mean - total.margin, total.mean + total.margin),
    )
