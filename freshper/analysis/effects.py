"""The effects that claims are about: which arms of a setting each compares, and in what measure."""

from collections.abc import Callable, Sequence
from itertools import permutations

import numpy as np
import pandas as pd

from freshper.analysis.measures import COSTS, Measure, final, mean, paired_difference
from freshper.analysis.staleness import Condition, conditions_by_task
from freshper.analysis.statistics import SEEDS_FOR_INTERVAL
from freshper.analysis.study import Arm, Setting, least_changed, main_sweep, spelled, values_of, varied_keys
from freshper.analysis.summaries import async_costs, device_seconds, synchronous_arm
from freshper.analysis.verdicts import (
    Effect,
    EffectIn,
    Evidence,
    Finding,
    Gather,
    evidence,
    finding,
    measured,
)


def minus(arm: Arm, other: Arm, measure: Measure = final) -> Effect:
    return Effect(
        arm.setting, f"{arm.full_title} − {other.full_title}", paired_difference(arm, other, measure)
    )


def minus_at_equal(arm: Arm, other: Arm, spent: Callable[[Arm], np.ndarray]) -> Effect | None:
    """Compare success once each arm has spent, in the mean over its seeds, what the cheaper spends in all."""
    if not (arm.has_results and other.has_results):
        return None
    totals = {one: spent(one).mean(axis=0) for one in (arm, other)}
    if any(np.isnan(own).any() for own in totals.values()):
        return None
    budget = min(own[-1] for own in totals.values())

    def success(one: Arm) -> pd.Series:
        return pd.Series(
            [np.interp(budget, totals[one], curve) for curve in one.values("success")], one.seeds
        )

    return minus(arm, other, success)


def _main_pair(setting: Setting, method: str, other_method: str) -> tuple[Arm, Arm] | None:
    arm = setting.main_arms.get(method)
    other = arm.partner(other_method) if arm else None
    return (arm, other) if arm and other else None


def against(method: str, other_method: str, measure: Measure = final) -> EffectIn:
    def effect(setting: Setting) -> Effect | None:
        pair = _main_pair(setting, method, other_method)
        return minus(*pair, measure) if pair else None

    return effect


def freshper_alone(measure: Measure) -> EffectIn:
    def effect(setting: Setting) -> Effect | None:
        arm = setting.main_arms.get("freshper")
        return Effect(setting, arm.full_title, measure(arm)) if arm else None

    return effect


def importance_weights(measure: Measure) -> EffectIn:
    def effect(setting: Setting) -> Effect | None:
        pair = setting.weight_pair(setting.run["default_tau"])
        return minus(pair[1], pair[0], measure) if pair else None

    return effect


# The choice of τ.


def _tau_grid(arm: Arm | None) -> list[Arm]:
    """Return the finished arms of FreshPER that differ from `arm` in nothing but τ."""
    if not arm:
        return []
    arms = [other for other in arm.setting.arms_of("freshper") if other.has_results]
    return [other for other in arms if other.swept_without("tau") == arm.swept_without("tau")]


def automatic_against_best_tau(setting: Setting) -> Effect | None:
    """Set the automatic τ against the one that scored best on these very runs, which favours the latter."""
    pair = _main_pair(setting, "freshper_auto", "freshper")
    grid = _tau_grid(pair[1]) if pair else []
    if not pair or len(grid) < 2:
        return None
    effect = minus(pair[0], max(grid, key=lambda arm: final(arm).mean()))
    return effect._replace(arms=f"{effect.arms}, best of {len(grid)}")


def regret_of_one_tau(settings: Sequence[Setting]) -> Evidence:
    """Gather what the best single τ loses, in its worst setting, to the best other τ there.

    The ends come from simultaneous intervals of all pairs, so the choice of τ needs no further allowance.
    """
    grids, seeded = [], []
    for setting in settings:
        arms = _tau_grid(setting.main_arms.get("freshper"))
        seeds = set.intersection(*(set(arm.seeds) for arm in arms)) if len(arms) > 1 else set()
        if seeds:
            grids.append({arm.tau_text: arm for arm in arms})
        if len(seeds) >= SEEDS_FOR_INTERVAL:
            seeded.append(grids[-1])
    if len(seeded) > 1:
        grids = seeded
    taus = [tau for tau in grids[0] if all(tau in grid for grid in grids)] if len(grids) > 1 else []
    if len(taus) < 2:
        return Evidence()

    looks = len(grids) * len(taus) * (len(taus) - 1) // 2
    rows = []
    for tau, other in permutations(taus, 2):
        for grid in grids:
            rows.append({"tau": tau} | finding([minus(grid[other], grid[tau])], looks=looks)._asdict())
    losses = pd.DataFrame(rows)
    effect, low, high = losses.groupby("tau")[["effect", "low", "high"]].max().min()
    if losses.seeds.min() < SEEDS_FOR_INTERVAL:
        low = high = np.nan
    where = [grid[taus[0]].setting for grid in grids]
    return Evidence(Finding(where, f"FreshPER, τ = {', '.join(taus)}", losses.seeds.min(), effect, low, high))


# Decay, in conditions that run from the youngest replayed data to the oldest.


def over_conditions(effect_in: Callable[[list[Condition]], Effect | None]) -> Gather:
    """Gather the mean over the tasks that have several conditions, control settings included."""

    def gather(settings: Sequence[Setting]) -> Evidence:
        effects = measured([effect_in(task) for task in conditions_by_task(settings) if len(task) > 1])
        return evidence(effects, effects)

    return gather


def decay_when_oldest(conditions: list[Condition]) -> Effect | None:
    oldest = conditions[-1]
    return minus(oldest.at_default_tau, oldest.undecayed) if oldest.at_default_tau else None


def decay_with_age(conditions: list[Condition]) -> Effect | None:
    oldest, youngest = decay_when_oldest(conditions), decay_when_oldest(conditions[:1])
    if not (oldest and youngest):
        return None
    arms = f"{oldest.arms}, minus the same with {spelled(conditions[0].values)}"
    return Effect(oldest.setting, arms, oldest.per_seed - youngest.per_seed)


def automatic_when_oldest(conditions: list[Condition]) -> Effect | None:
    automatic, fixed = conditions[-1].automatic, conditions[-1].at_default_tau
    return minus(automatic, fixed) if automatic and fixed else None


# FIFO replay.


def fifo_at_equal_compute(setting: Setting) -> Effect | None:
    pair = _main_pair(setting, "fifo", "on_policy")
    return minus_at_equal(*pair, COSTS["compute"].spent) if pair else None


def buffer_size(measure: Measure) -> EffectIn:
    """Compare FIFO's largest buffer with its smallest, in the mean over the values of its other keys."""

    def effect(setting: Setting) -> Effect | None:
        gaps = [paired_difference(arms[-1], arms[0], measure) for arms in setting.sweeps("fifo", "capacity")]
        count = "1 sweep" if len(gaps) == 1 else f"{len(gaps)} sweeps"
        name = f"FIFO, largest − smallest capacity, {count}"
        return Effect(setting, name, sum(gaps) / len(gaps)) if gaps else None

    return effect


def asynchronous_fifo(setting: Setting) -> Effect | None:
    """Compare at equal device time, taking the arm whose devices wait least. The paper's never do."""
    costs, synchronous = async_costs(setting), synchronous_arm(setting)
    if costs.empty or not synchronous or "fifo" not in set(costs.method):
        return None
    fifo = costs[costs.method == "fifo"]
    idle = (fifo.samplers * fifo.sampler_idle + fifo.ranks * fifo.learner_idle) / (fifo.samplers + fifo.ranks)
    return minus_at_equal(idle.idxmin(), synchronous, device_seconds)


def _saving_and_streaming(setting: Setting) -> tuple[Arm, Arm] | None:
    """Return FIFO with the largest buffer and replay ratio, and FIFO with the smallest of both."""
    keys, arms = ("capacity", "replay_ratio"), setting.arms_of("fifo")
    if not set(keys) <= set(varied_keys(arms)):
        return None
    saving = [arm for arm in arms if all(arm.swept[key] == values_of(arms, key)[-1] for key in keys)]
    streaming = [arm for arm in arms if all(arm.swept[key] == values_of(arms, key)[0] for key in keys)]
    return (least_changed(saving), least_changed(streaming)) if saving and streaming else None


def saving(measure: Measure) -> EffectIn:
    def effect(setting: Setting) -> Effect | None:
        pair = _saving_and_streaming(setting)
        return minus(*pair, measure) if pair else None

    return effect


def saving_at_equal_training(setting: Setting) -> Effect | None:
    pair = _saving_and_streaming(setting)
    return minus_at_equal(*pair, lambda arm: arm.values("episodes_trained")) if pair else None


# RT-PG.


def window_size(setting: Setting) -> Effect | None:
    arms = main_sweep(setting.sweeps("rtpg", "window"))
    return minus(arms[-1], arms[0], mean) if arms else None


def window_returns(setting: Setting) -> Effect | None:
    """Compare what one more batch adds to the smallest window with what it adds to the largest."""
    arms = main_sweep(setting.sweeps("rtpg", "window"))
    if len(arms) < 3:
        return None
    sizes = [int(arm.swept["window"]) for arm in arms]
    first_step = paired_difference(arms[1], arms[0], mean) / (sizes[1] - sizes[0])
    last_step = paired_difference(arms[-1], arms[-2], mean) / (sizes[-1] - sizes[-2])
    name = f"RT-PG, window {sizes[0]} to {sizes[1]} − {sizes[-2]} to {sizes[-1]}"
    return Effect(setting, name, first_step - last_step)


def correction(setting: Setting) -> Effect | None:
    pairs = []
    for arms in setting.sweeps("rtpg", "coefficients"):
        pair = [arm for arm in arms if arm.swept["coefficients"] in ("adaptive", "naive")]
        if len(pair) == 2 and pair[0].swept.get("window") != "1":  # one batch leaves nothing to correct
            pairs.append(pair)
    if not pairs:
        return None
    adaptive, naive = main_sweep(pairs)
    return minus(adaptive, naive, mean)
