"""The headline of a study with a ladder: how many times an arm's cost the baseline needs to match it.

A ladder is the baseline at several budgets, each tuned by itself. Only final values are read, since a curve
that is cut short has not finished its schedule.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from freshper.analysis import statistics
from freshper.analysis.leaderboard import every_arm, leaderboard
from freshper.analysis.measures import COSTS, Cost, cost_named
from freshper.analysis.statistics import SEEDS_FOR_INTERVAL
from freshper.analysis.study import Arm, LoadedStudy, Setting, titles
from freshper.results.rows import Row

STEPS = 32  # between two rungs, at which the ends of an interval are looked for
ROUNDING = 1e-9
Finals = Callable[[Arm], pd.Series]  # an arm's final values, by seed


class Gaps(NamedTuple):
    """The ladder's success minus an arm's, at rising budgets."""

    logs: np.ndarray  # of each budget over the arm's cost
    per_seed: np.ndarray  # shaped (seeds, budgets)

    def crossing(self, errors: float = 0) -> float:
        """Return the first log at which the mean gap plus so many standard errors reaches 0.

        It is infinite if that lies beyond the ladder's ends.
        """
        curve = self.per_seed.mean(axis=0)
        if errors:
            curve = curve + errors * self.per_seed.std(axis=0, ddof=1) / np.sqrt(len(self.per_seed))
        curve = curve + (
            -ROUNDING if errors < 0 else ROUNDING
        )  # an exact tie matches, but is not surely above
        if not (curve > 0).any():
            return np.inf
        first = int(np.argmax(curve > 0))
        around = [first - 1, first]
        return float(np.interp(0, curve[around], self.logs[around])) if first else -np.inf

    def within(self, errors: float = 0) -> float:
        """Return `crossing`, or else the end of the ladder that it lies beyond."""
        return float(np.clip(self.crossing(errors), self.logs[0], self.logs[-1]))


class Multiple(NamedTuple):
    """How many times an arm's cost the ladder needs. An open end of the interval is 0 or infinite."""

    value: float = np.nan
    bound: str = ""  # ">" or "<" if the value is only a bound, and "?" if settings bound it from both sides
    low: float = np.nan
    high: float = np.nan

    def columns(self, name: str) -> Row:
        return {
            name: self.value,
            f"{name}_bound": self.bound,
            f"{name}_low": self.low,
            f"{name}_high": self.high,
        }


class Headline(NamedTuple):
    """The arms that ran in all of some settings. `table` has a row for each by name, the highest first."""

    title: str
    settings: list[Setting]
    arms: dict[str, list[Arm]]  # by name, one for each setting
    table: pd.DataFrame  # its columns `episodes` and `compute` are multiples


def monotone(finals: np.ndarray) -> np.ndarray:
    """Return finals, shaped (seeds, rungs), with neighbouring rungs averaged until their means never fall."""
    pooled = finals.copy()
    for first, end in pairwise(isotonic_regression(finals.mean(axis=0)).blocks):
        pooled[:, first:end] = finals[:, first:end].mean(axis=1, keepdims=True)
    return pooled


def gaps_between(rung_finals: np.ndarray, rung_costs: np.ndarray, finals: np.ndarray, cost: float) -> Gaps:
    """Set an arm's finals against those of the same seeds on the rungs, which come shortest first."""
    # Tuning may give a short rung so many updates that a longer one costs less. Nobody would then run it.
    kept = [place for place, own in enumerate(rung_costs) if (own < rung_costs[place + 1 :]).all()]
    rung_logs = np.log(rung_costs[kept] / cost)
    logs = np.interp(np.arange(STEPS * (len(kept) - 1) + 1) / STEPS, range(len(kept)), rung_logs)
    ladders = [np.interp(logs, rung_logs, seed[kept]) for seed in monotone(rung_finals)]
    return Gaps(logs, np.array(ladders) - finals[:, None])


def multiple(settings: Sequence[Gaps], looks: int = 1) -> Multiple:
    """Return the geometric mean over settings of the budget at which the gap is 0, with its interval.

    In one setting, the interval holds the budgets at which the paired t-interval of the gap includes 0, as
    Fieller's does. Over several, the distances to the settings' ends add in squares, as errors do.
    """
    logs = np.array([gaps.within() for gaps in settings])
    crossings = [gaps.crossing() for gaps in settings]
    bound = (">" if np.inf in crossings else "") + ("<" if -np.inf in crossings else "")
    found = Multiple(float(np.exp(logs.mean())), bound.replace("><", "?"))
    seeds = np.array([len(gaps.per_seed) for gaps in settings])
    if seeds.min() < SEEDS_FOR_INTERVAL:
        return found

    errors = np.array([gaps.within(-1) - gaps.within(1) for gaps in settings]) / 2
    freedom = statistics.welch_freedom(errors**2, seeds) if errors.any() else seeds.min() - 1
    critical = statistics.critical_value(freedom, looks)
    # A ladder that is surely below an arm even at its top gives that top as the lower end, and vice versa.
    lows = [min(gaps.crossing(critical), gaps.logs[-1]) for gaps in settings]
    highs = [max(gaps.crossing(-critical), gaps.logs[0]) for gaps in settings]
    down, up = (np.linalg.norm(logs - ends) / len(settings) for ends in (lows, highs))
    return found._replace(low=float(np.exp(logs.mean() - down)), high=float(np.exp(logs.mean() + up)))


def shared_seeds(arms: Sequence[Arm]) -> list[int]:
    return sorted(set.intersection(*(set(arm.seeds) for arm in arms)))


def _final_success(arm: Arm) -> pd.Series:
    return pd.Series(arm.values("success")[:, -1], arm.seeds)


def finals_and_costs(
    arms: Sequence[Arm], cost: Cost, measure: Finals = _final_success
) -> tuple[np.ndarray, np.ndarray]:
    """Return final success, shaped (seeds, arms), and each arm's mean cost, on the seeds that all have."""
    seeds = shared_seeds(arms)
    finals = [measure(arm).filter(seeds) for arm in arms]
    costs = [cost.spent(arm)[arm.seeds.get_indexer(seeds), -1].mean() for arm in arms]
    return np.transpose(finals), np.array(costs)


def gaps_of(arm: Arm, cost: Cost, measure: Finals = _final_success) -> Gaps:
    finals, costs = finals_and_costs([*arm.setting.ladder, arm], cost, measure)
    return gaps_between(finals[:, :-1], costs[:-1], finals[:, -1], costs[-1])


def _can_be_read(arm: Arm) -> bool:
    ladder = arm.setting.ladder
    return bool(ladder and arm.is_comparable_with(ladder[0]) and shared_seeds([arm, *ladder]))


def headlines(study: LoadedStudy) -> list[Headline]:
    """Return the headlines over the settings that have a ladder, and then that in each."""
    named = {}
    for name, by_setting in every_arm(study, main_only=True).items():
        named[name] = {setting: arm for setting, arm in by_setting.items() if _can_be_read(arm)}
    found = []
    for ranking in leaderboard(study, named, COSTS["iterations"]):
        rows = [{"name": name} | _row(arms) for name, arms in ranking.arms.items()]
        table = pd.DataFrame(rows, list(ranking.arms)).sort_values(["episodes", "success"], ascending=False)
        found.append(Headline(ranking.title, ranking.settings, ranking.arms, table))
    return found


def _row(arms: list[Arm]) -> Row:
    """Sum up one method, given its arm in each of some settings."""

    def mean(column: str) -> float:
        return float(np.mean([arm.values(column)[:, -1].mean() for arm in arms]))

    study = arms[0].setting.study
    row: Row = {"settings": titles(arm.setting for arm in arms), "method": arms[0].method}
    row["seeds"] = min(len(shared_seeds([arm, *arm.setting.ladder])) for arm in arms)
    row["planned_seeds"] = max(len(arm.runs) for arm in arms)
    row |= {"success": mean("success"), "updates": mean("updates")}
    trained = mean("episodes_trained")
    row["replayed"] = mean("episodes_replayed") / trained if trained else np.nan
    for name in ("episodes", "compute"):
        cost, found = cost_named(study, name), Multiple()
        if all(cost.is_recorded([arm, *arm.setting.ladder]) for arm in arms):
            found = multiple([gaps_of(arm, cost) for arm in arms], study.looks)
        row |= found.columns(name)
    return row
