"""A study as settings and arms, and the choice of arms for each table and figure."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from freshper.errors import UserError
from freshper.report.csv_files import REBUILD, read_csv
from freshper.report.methods import BASELINE, METHODS
from freshper.report.records import Point, Run

SETTING_ORDER = (
    "nq_search",
    "aime",
    "sokoban_simple",
    "sokoban_hard",
    "frozenlake",
    "frozenlake_vlm",
    "geoqa",
    "gsm8k",
    "cliffwalking",
)
# Runs that differ in one of these cannot share a mean, a gain or a heading.
SHARED_BY_A_SETTING = ("scale", "iterations", "age_unit", "eval_split", "metric", "default_tau")


@dataclass(frozen=True)
class Arm:
    """One method at one τ in one setting."""

    method: str
    tau: float | None
    planned_seeds: int
    curves: dict[int, list[Point]]  # by seed; complete runs only

    @property
    def name(self) -> str:
        return METHODS[self.method].name

    @property
    def tau_text(self) -> str:
        return "" if self.tau is None else f"{self.tau:g}".replace("inf", "∞")

    @property
    def is_unfinished(self) -> bool:
        return len(self.curves) < self.planned_seeds

    def values(self, metric: str, seeds: Iterable[int]) -> np.ndarray:
        """Shaped (seeds, evaluations)."""
        return np.array([[getattr(point, metric) for point in self.curves[seed]] for seed in seeds])


@dataclass(frozen=True)
class Setting:
    spec: Run  # any of its runs, for what they all share
    arms: list[Arm]  # by method, then by τ

    @property
    def title(self) -> str:
        return " ".join(self.spec.title.split())

    @property
    def distinct_problems(self) -> int | None:
        """The fewest that any evaluation used; None before a run has finished."""
        points = (point for arm in self.arms for curve in arm.curves.values() for point in curve)
        return min((point.problems for point in points), default=None)

    def arms_of(self, method: str) -> list[Arm]:
        return [arm for arm in self.arms if arm.method == method]

    def main_arms(self) -> list[Arm]:
        return [self.nearest_default(arms) for method in METHODS if (arms := self.arms_of(method))]

    def tau_sweeps(self) -> list[list[Arm]]:
        return [arms for method in METHODS if len(arms := self.arms_of(method)) > 1]

    def weight_pairs(self) -> list[tuple[Arm, Arm]]:
        """FreshPER without and with importance weights, at each τ that both have."""
        weighted = {arm.tau: arm for arm in self.arms_of("freshper_is")}
        return [(arm, weighted[arm.tau]) for arm in self.arms_of("freshper") if arm.tau in weighted]

    def beside_baseline(self, arms: Sequence[Arm]) -> list[Arm]:
        """An ablation's arms after on-policy. An ablation without arms stays empty."""
        return [*self.arms_of(BASELINE), *arms] if arms else []

    def nearest_default(self, arms: Sequence[Arm]) -> Arm:
        """Chosen among planned arms and blind to results: picking the best τ would tune on the test split."""

        def log(tau: float | None) -> float:
            return math.log(min(tau or math.inf, sys.float_info.max))

        # Rounded, so that a tie always goes to the smaller τ.
        return min(arms, key=lambda arm: round(abs(log(arm.tau) - log(self.spec.default_tau)), 9))


def load_study(folder: Path) -> list[Setting]:
    runs = sorted(read_csv(folder / "runs.csv", Run), key=_table_order)
    if not runs:
        raise UserError(f"{folder / 'runs.csv'} lists no runs. {REBUILD}")
    curves = defaultdict(list)
    for point in sorted(read_csv(folder / "curves.csv", Point), key=lambda point: point.iteration):
        curves[point.run_name].append(point)
    _check_curves(runs, curves, folder)
    return [_setting(list(group), curves, folder) for _, group in groupby(runs, key=lambda run: run.env)]


def _table_order(run: Run) -> tuple[int, str, int, float, int]:
    place = SETTING_ORDER.index(run.env) if run.env in SETTING_ORDER else len(SETTING_ORDER)
    return place, run.env, list(METHODS).index(run.method), run.tau or 0, run.seed


def _setting(runs: list[Run], curves: dict[str, list[Point]], folder: Path) -> Setting:
    _check_comparable(runs, curves, folder)
    arms = []
    for (method, tau), group in groupby(runs, key=lambda run: (run.method, run.tau)):
        planned = list(group)
        complete = {run.seed: curves[run.run_name] for run in planned if run.state == "complete"}
        arms.append(Arm(method, tau, len(planned), complete))
    return Setting(runs[0], arms)


def _check_curves(runs: list[Run], curves: dict[str, list[Point]], folder: Path) -> None:
    for name, count in Counter(run.run_name for run in runs).items():
        if count > 1:
            raise UserError(
                f"{folder / 'runs.csv'} lists '{name}' {count} times. Remove the copied run folders."
            )
    complete = {run.run_name for run in runs if run.state == "complete"}
    if strays := sorted(complete ^ curves.keys()):
        raise UserError(f"{folder}: runs.csv and curves.csv disagree on whether '{strays[0]}' ran. {REBUILD}")
    for name, curve in curves.items():
        if curve[0].iteration != 0 or len({point.iteration for point in curve}) < len(curve):
            raise UserError(
                f"{folder / 'curves.csv'}: '{name}' must start at iteration 0 and repeat none. {REBUILD}"
            )


def _check_comparable(runs: list[Run], curves: dict[str, list[Point]], folder: Path) -> None:
    first_seen: dict[str, tuple[str, object]] = {}
    for run in runs:
        facts = run.model_dump(include=set(SHARED_BY_A_SETTING))
        if run.state == "complete":
            facts["the fingerprint of their start weights and data"] = run.inputs
            facts["evaluated iterations"] = [point.iteration for point in curves[run.run_name]]
        for key, value in facts.items():
            other, expected = first_seen.setdefault(key, (run.run_name, value))
            if value != expected:
                raise UserError(
                    f"{folder}: '{other}' and '{run.run_name}' cannot be compared, since they differ in "
                    f"{key}: {expected} and {value}. Move one kind of run to a study of its own."
                )
