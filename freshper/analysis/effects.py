"""The effects that claims are about: which arms of a setting each compares, and in what measure."""

from collections.abc import Callable
from itertools import permutations

import numpy as np
import pandas as pd

from freshper.analysis import summaries
from freshper.analysis.measures import COSTS, Measure, final, mean, paired_difference, token_compute
from freshper.analysis.staleness import Condition, conditions_by_task
from freshper.analysis.statistics import SEEDS_FOR_INTERVAL
from freshper.analysis.study import Arm, Setting, least_changed, main_sweep, spelled, values_of, varied_keys
from freshper.analysis.verdicts import Effect, Finding, Gather, finding, findings, measured

Arms = tuple[Arm | None, Arm | None]


def minus(arm: Arm | None, other: Arm | None, measure: Measure = final) -> Effect | None:
    if not (arm and other):
        return None
    gaps = paired_difference(arm, other, measure)
    return Effect(arm.setting, f"{arm.full_title} − {other.full_title}", gaps)


def minus_at_equal(arm: Arm | None, other: Arm | None, spent: Callable[[Arm], np.ndarray]) -> Effect | None:
    """Compare success once each arm has spent, in the mean over its seeds, what the cheaper spends in all."""
    if not (arm and other and arm.has_results and other.has_results):
        return None
    totals = {one: spent(one).mean(axis=0) for one in (arm, other)}
    if any(np.isnan(own).any() for own in totals.values()):
        return None
    budget = min(own[-1] for own in totals.values())

    def success(one: Arm) -> pd.Series:
        return pd.Series([np.interp(budget, totals[one], run) for run in one.values("success")], one.seeds)

    return minus(arm, other, success)


def _main_pair(setting: Setting, method: str, other_method: str) -> Arms:
    arm = setting.main_arms.get(method)
    return arm, arm.partner(other_method) if arm else None


def against(setting: Setting, method: str, other_method: str, measure: Measure = final) -> Effect | None:
    return minus(*_main_pair(setting, method, other_method), measure)


def freshper_alone(setting: Setting, measure: Measure) -> Effect | None:
    arm = setting.main_arms.get("freshper")
    return Effect(setting, arm.full_title, measure(arm)) if arm else None


def importance_weights(setting: Setting, measure: Measure) -> Effect | None:
    pair = setting.weight_pair(setting.run["default_tau"])
    return minus(pair[1], pair[0], measure) if pair else None


def _tau_grid(arm: Arm | None) -> list[Arm]:
    """Return the finished arms of FreshPER that differ from `arm` in nothing but τ."""
    if not arm:
        return []
    arms = [other for other in arm.setting.arms_of("freshper") if other.has_results]
    return [other for other in arms if other.swept_without("tau") == arm.swept_without("tau")]


def automatic_against_best(setting: Setting) -> Effect | None:
    """Set the automatic τ against the one that scored best on these very runs, which favours the latter."""
    automatic, fixed = _main_pair(setting, "freshper_auto", "freshper")
    grid = _tau_grid(fixed)
    effect = minus(automatic, max(grid, key=lambda arm: final(arm).mean())) if len(grid) > 1 else None
    return effect._replace(arms=f"{effect.arms}, best of {len(grid)}") if effect else None


def regret_of_one_tau(settings: list[Setting]) -> list[Finding]:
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
        return []

    looks = len(grids) * len(taus) * (len(taus) - 1) // 2
    rows = []
    for tau, other in permutations(taus, 2):
        for effect in measured(minus(grid[other], grid[tau]) for grid in grids):
            rows.append({"tau": tau} | finding([effect], looks=looks)._asdict())
    losses = pd.DataFrame(rows)
    regret, low, high = losses.groupby("tau")[["effect", "low", "high"]].max().min()
    if losses.seeds.min() < SEEDS_FOR_INTERVAL:
        low = high = np.nan
    where = [grid[taus[0]].setting for grid in grids]
    return [Finding(where, f"FreshPER, τ = {', '.join(taus)}", losses.seeds.min(), regret, low, high)]


def by_task(effect_in: Callable[[list[Condition]], Effect | None]) -> Gather:
    """Gather the mean over the tasks that have several conditions of decay, control settings included."""

    def gather(settings: list[Setting]) -> list[Finding]:
        effects = measured(effect_in(task) for task in conditions_by_task(settings) if len(task) > 1)
        return findings(effects, effects)

    return gather


def decay_when_oldest(conditions: list[Condition]) -> Effect | None:
    return minus(conditions[-1].at_default_tau, conditions[-1].undecayed)


def decay_with_age(conditions: list[Condition]) -> Effect | None:
    oldest, youngest = decay_when_oldest(conditions), decay_when_oldest(conditions[:1])
    if not (oldest and youngest):
        return None
    arms = f"{oldest.arms}, minus the same with {spelled(conditions[0].values)}"
    return Effect(oldest.setting, arms, oldest.per_seed - youngest.per_seed)


def automatic_when_oldest(conditions: list[Condition]) -> Effect | None:
    return minus(conditions[-1].automatic, conditions[-1].at_default_tau)


def fifo_for_compute(setting: Setting) -> Effect | None:
    """Count episodes, as the claim's paper does, unless a ladder gives the study one measure for all."""
    cost = token_compute(setting.study) if setting.study.has_ladder else COSTS["compute"]
    return minus_at_equal(*_main_pair(setting, "fifo", "on_policy"), cost.spent)


def buffer_size(setting: Setting, measure: Measure) -> Effect | None:
    """Compare FIFO's largest buffer with its smallest, in the mean over the values of its other keys."""
    gaps = [paired_difference(arms[-1], arms[0], measure) for arms in setting.sweeps("capacity", "fifo")]
    count = "1 sweep" if len(gaps) == 1 else f"{len(gaps)} sweeps"
    name = f"FIFO, largest − smallest capacity, {count}"
    return Effect(setting, name, sum(gaps) / len(gaps)) if gaps else None


def asynchronous_fifo(setting: Setting) -> Effect | None:
    """Compare at equal device time, taking the arm whose devices wait least. The paper's never do."""
    arms = [arm for arm in setting.finished_arms if arm.method == "fifo"]
    fifo = summaries.by_arm(arms, summaries.async_costs)
    if fifo.empty:
        return None
    idle = (fifo.samplers * fifo.sampler_idle + fifo.ranks * fifo.learner_idle) / (fifo.samplers + fifo.ranks)
    return minus_at_equal(idle.idxmin(), summaries.synchronous_arm(setting), summaries.device_seconds)


def _saving_and_streaming(setting: Setting) -> Arms:
    """Return FIFO with the largest buffer and replay ratio, and FIFO with the smallest of both."""
    keys, arms = ("capacity", "replay_ratio"), setting.arms_of("fifo")
    if not set(keys) <= set(varied_keys(arms)):
        return None, None
    saving = [arm for arm in arms if all(arm.swept[key] == values_of(arms, key)[-1] for key in keys)]
    streaming = [arm for arm in arms if all(arm.swept[key] == values_of(arms, key)[0] for key in keys)]
    return (least_changed(saving), least_changed(streaming)) if saving and streaming else (None, None)


def saving(setting: Setting, measure: Measure = final) -> Effect | None:
    return minus(*_saving_and_streaming(setting), measure)


def saving_for_training(setting: Setting) -> Effect | None:
    return minus_at_equal(*_saving_and_streaming(setting), lambda arm: arm.values("episodes_trained"))


def window_size(setting: Setting) -> Effect | None:
    arms = main_sweep(setting.sweeps("window", "rtpg"))
    return minus(arms[-1], arms[0], mean) if arms else None


def window_returns(setting: Setting) -> Effect | None:
    """Compare what one more batch adds to the smallest window with what it adds to the largest."""
    arms = main_sweep(setting.sweeps("window", "rtpg"))
    if len(arms) < 3:
        return None
    sizes = [int(arm.swept["window"]) for arm in arms]
    first_step = paired_difference(arms[1], arms[0], mean) / (sizes[1] - sizes[0])
    last_step = paired_difference(arms[-1], arms[-2], mean) / (sizes[-1] - sizes[-2])
    name = f"RT-PG, window {sizes[0]} to {sizes[1]} − {sizes[-2]} to {sizes[-1]}"
    return Effect(setting, name, first_step - last_step)


def correction(setting: Setting) -> Effect | None:
    """Compare RT-PG's adaptive coefficients with naive ones."""
    pairs = []
    for arms in setting.sweeps("coefficients", "rtpg"):
        pair = [arm for arm in arms if arm.swept["coefficients"] in ("adaptive", "naive")]
        if len(pair) == 2 and pair[0].swept.get("window") != "1":  # one batch leaves nothing to correct
            pairs.append(pair)
    pair = main_sweep(pairs)
    return minus(pair[0], pair[1], mean) if pair else None
