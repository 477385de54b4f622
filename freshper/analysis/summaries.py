"""The numbers of a report's tables. Each function returns a frame whose columns are those of a CSV file."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from freshper.analysis.measures import (
    COSTS,
    MU,
    cost_named,
    final,
    mean,
    paired_difference,
    peak,
    shared_seeds,
    start,
)
from freshper.analysis.statistics import (
    Estimate,
    bootstrapped,
    estimate,
    interquartile_mean,
    median_interval,
    probability_of_improvement,
)
from freshper.analysis.study import LAST, Arm, Setting, least_changed, measure_column
from freshper.results.looks import ON_POLICY
from freshper.results.rows import Row, is_measure

CUT_SHORT = ("cut_replies", "cut_episodes")
TIMEOUTS = "grading_timeouts"


def results(arms: Sequence[Arm], unweighted: Mapping[Arm, Arm] | None = None) -> pd.DataFrame:
    """Sum up the curves of some arms of one setting, and their gains over the baseline.

    `unweighted` gives, for an arm with importance weights, the same arm without them.
    """
    setting = arms[0].setting
    shared = {column: setting.run[column] for column in ("metric", "eval_split", "scale", "iterations")}
    shared |= {"problems": setting.fewest("problems"), "final_problems": setting.fewest("problems", LAST)}
    rows = []
    for arm in arms:
        row = arm.names | {"title": setting.title, **shared, "age_unit": arm.age_unit}
        row |= {"seeds": len(arm.seeds), "planned_seeds": len(arm.runs)}
        for measure in (start, final, peak, mean):
            row |= estimate(measure(arm, setting.metric)).columns(measure.__name__)

        baseline = None if arm.is_baseline else arm.baseline
        row["paired_seeds"] = len(shared_seeds(arm, baseline)) if baseline else None
        row |= _gains("gain", arm, baseline)
        row["relative_peak_gain"] = relative_peak_gain(arm, baseline, setting.metric) if baseline else None
        if unweighted:
            row |= _gains("weights_effect", arm, unweighted.get(arm))

        for column in dict.fromkeys(["success", "score", *filter(is_measure, arm.curves.columns)]):
            value = estimate(arm.values(column)[:, -1])
            if column in ("success", "score") or not math.isnan(value.mean):
                row |= value.columns(f"final_{column}")
        rows.append(row)
    return pd.DataFrame(rows)


def _gains(prefix: str, arm: Arm, other: Arm | None) -> Row:
    columns: Row = {}
    for measure in (final, peak, mean):
        gain = estimate(paired_difference(arm, other, measure, arm.setting.metric)) if other else Estimate()
        columns |= gain.columns(f"{prefix}_{measure.__name__}")
    return columns


def relative_peak_gain(arm: Arm, baseline: Arm, column: str) -> float:
    """Return the paired gain in peak over the baseline's peak, which says nothing unless that is positive."""
    gains = paired_difference(arm, baseline, peak, column)
    baseline_peak = peak(baseline, column).loc[gains.index].mean()
    # Peaks that cancel, such as 0.1, 0.2 and −0.3, leave a rounding error and not a positive baseline.
    return gains.mean() / baseline_peak if baseline_peak > 1e-9 else math.nan


def evaluation(setting: Setting, test_set: str, measures: Sequence[str]) -> pd.DataFrame:
    """Return each arm's last evaluation on a test set, with its gains over the baseline in `measures`."""
    rows = []
    for arm in setting.arms:
        baseline = None if arm.is_baseline else arm.baseline
        row = arm.names | {
            "title": setting.title,
            "test_set": test_set,
            "eval_split": setting.run["eval_split"],
            "problems": setting.fewest("problems", LAST, test_set),
            "eval_samples": setting.eval_samples,
            "eval_temperature": arm.eval_temperature,
            "seeds": len(arm.seeds),
            "planned_seeds": len(arm.runs),
            "paired_seeds": len(shared_seeds(arm, baseline)) if baseline else None,
        }
        for name in (*measures, "score", "valid", *CUT_SHORT, TIMEOUTS):
            row |= estimate(final(arm, measure_column(test_set, name))).columns(name)
        for name in (*measures, "score"):
            gains = (
                paired_difference(arm, baseline, final, measure_column(test_set, name)) if baseline else []
            )
            row |= estimate(gains).columns(f"gain_{name}")
        rows.append(row)
    return pd.DataFrame(rows)


def cut_short(setting: Setting) -> pd.DataFrame:
    """Return the shares of replies and episodes that hit a length limit, where seeds recorded them."""
    rows = []
    for arm in setting.arms:
        columns = [f"{moment}_{name}" for name in CUT_SHORT for moment in ("start", "final")]
        shares = np.hstack([arm.values(name)[:, [0, -1]] for name in CUT_SHORT])
        shares = shares[~np.isnan(shares).any(axis=1)]
        means = {column: estimate(values).mean for column, values in zip(columns, shares.T, strict=True)}
        rows.append(arm.names | {"seeds": len(shares)} | means)
    return pd.DataFrame(rows)


def accounts(setting: Setting) -> pd.DataFrame:
    """Return what each finished arm had spent at its last evaluation, in the mean over seeds."""
    rows = []
    for arm in setting.finished_arms:
        replayed = arm.values("episodes_replayed")[:, -1]
        row = arm.names | {"seeds": len(arm.seeds)}
        row["replaying_seeds"] = math.nan if np.isnan(replayed).any() else np.count_nonzero(replayed)
        for column in ("episodes", "episodes_replayed", "tokens", "tokens_trained", "tokens_scored"):
            row[column] = arm.values(column)[:, -1].mean()
        row["total_compute"] = COSTS["total_compute"].spent(arm)[:, -1].mean()
        rows.append(row)
    return pd.DataFrame(rows)


def reaching(setting: Setting) -> pd.DataFrame:
    """Return the median episodes and compute that each arm needed to reach its baseline's final value."""
    costs = {name: cost_named(setting.study, name) for name in ("episodes", "compute")}
    rows = []
    for arm in setting.finished_arms:
        if not (arm.baseline and arm.baseline.has_results):
            continue
        target = final(arm.baseline, setting.metric).mean()
        has_reached = arm.values(setting.metric) >= target - 1e-9
        row = arm.names | {"metric": setting.metric, "target": target, "seeds": len(arm.seeds)}
        row["reached"] = has_reached.any(axis=1).sum()
        for name, cost in costs.items():
            needed = np.where(has_reached, cost.spent(arm), np.inf).min(axis=1)
            if not cost.is_recorded([arm]):
                needed = np.full(len(needed), np.nan)
            low, high, row["confidence"] = median_interval(needed)
            row |= {name: np.median(needed), f"{name}_low": low, f"{name}_high": high}
        rows.append(row)
    return pd.DataFrame(rows)


def across(settings: Sequence[Setting]) -> pd.DataFrame:
    """Sum up each method that has finished runs in all of these settings."""
    study, rows = settings[0].study, []
    for method in study.methods:
        arms = [setting.main_arms[method] for setting in settings if method in setting.main_arms]
        if sum(arm.has_results for arm in arms) < len(settings):
            continue
        row = {"settings": "; ".join(setting.full_title for setting in settings), "method": method}
        values = {"iqm_success": bootstrapped(interquartile_mean, [final(arm).to_numpy() for arm in arms])}

        values["iqm_gain"] = Estimate()
        pairs = _pairs_with(study.baseline, arms)
        if pairs:
            gains = [paired_difference(arm, other, final).to_numpy() for arm, other in pairs]
            values["iqm_gain"] = bootstrapped(interquartile_mean, gains)

        for rival in (study.baseline, "epochs"):
            strata = []
            for pair in _pairs_with(rival, arms):
                seeds = shared_seeds(*pair)
                strata.append(np.array([final(arm, arm.setting.metric).loc[seeds] for arm in pair]))
            values[f"beats_{rival}"] = (
                bootstrapped(probability_of_improvement, strata) if strata else Estimate()
            )

        columns: Row = {"name": arms[0].title, "runs": sum(len(arm.seeds) for arm in arms)}
        for name, value in values.items():
            columns |= value.columns(name)
        rows.append(row | columns)
    return pd.DataFrame(rows)


def _pairs_with(method: str, arms: list[Arm]) -> list[tuple[Arm, Arm]]:
    """Return each arm with its partner of another method, or nothing if one of them has none."""
    pairs = []
    for arm in arms:
        other = arm.partner(method)
        if other is None or other is arm or shared_seeds(arm, other).empty:
            return []
        pairs.append((arm, other))
    return pairs


# Asynchronous runs, in which some devices only generate.


def device_seconds(arm: Arm) -> np.ndarray:
    """Return the seconds of training times the number of processes, which counts the time that each waits."""
    return ((arm.run["samplers"] or 0) + (arm.run["ranks"] or 1)) * arm.values("train_seconds")


def synchronous_arm(setting: Setting) -> Arm | None:
    """Return on-policy training in which one process generates and trains in turn, if it was timed."""
    arms = [arm for arm in setting.arms_of(ON_POLICY) if arm.has_results]
    arms = [arm for arm in arms if not (arm.run["lag"] or arm.run["samplers"])]
    return least_changed(arms) if arms and COSTS["seconds"].is_recorded(arms) else None


def async_costs(setting: Setting) -> pd.DataFrame:
    """Return what an update cost each asynchronous arm, measured and by Arnal et al.'s formula, by arm."""

    def seconds_per_update(arm: Arm) -> np.ndarray:
        return device_seconds(arm)[:, -1] / arm.values("updates")[:, -1]

    synchronous = synchronous_arm(setting)
    unit = seconds_per_update(synchronous).mean() if synchronous else math.nan
    rows = {}
    for arm in setting.finished_arms:
        if not (arm.run["samplers"] and arm.has_recorded("time_learner_idle")):
            continue
        samplers, ranks = int(arm.run["samplers"]), int(arm.run["ranks"] or 1)
        total = arm.curves[arm.curves.iteration == arm.curves.iteration.max()].sum(skipna=False)
        generating = samplers * total.time_sampler_busy / total.episodes
        training = ranks * (total.train_seconds - total.time_learner_idle) / total.episodes_trained
        mu = generating / training
        rows[arm] = arm.names | {
            "samplers": samplers,
            "ranks": ranks,
            "replay_ratio": total.episodes_trained / total.episodes,
            "sampler_idle": 1 - min(1, total.time_sampler_busy / total.train_seconds),
            "learner_idle": total.time_learner_idle / total.train_seconds,
            "mu": mu,
            "formula": (1 + samplers / ranks) / (1 + mu),
            "reference": (1 + samplers / ranks) / (1 + MU),
            **estimate(seconds_per_update(arm) / unit).columns("cost"),
            "synchronous_seconds": unit,
        }
    return pd.DataFrame(rows.values(), index=list(rows))
