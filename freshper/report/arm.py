"""An arm of a study, and the choice among several."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from freshper.report.methods import MethodStyle
from freshper.report.values import Values, value_order, with_values
from freshper.results.records import DriftRecord, Point, Run, Sample

FEWEST_DRAWS = 16  # below that, a bin's ESS/n is mostly its own upward bias


@dataclass(frozen=True, eq=False)
class Arm:
    """One method at one τ and one value of each swept key, in one setting."""

    method: str
    tau: float | None
    age_unit: str
    swept: Values
    identifier: str  # the column `arm` of the CSV files
    style: MethodStyle
    changes: Values  # those of `swept` that the study's unswept run does not have
    spec: Run  # its first finished run, or else its first, for what they all share
    planned_seeds: int
    curves: dict[int, list[Point]]  # by seed; complete runs only
    drifts: list[DriftRecord]
    samples: list[Sample]
    commits: set[str]
    evaluated_at: float | None  # the temperature, which older files do not record
    accepted_changes: list[list[str]]  # the reasons, for each run that went on after its code changed
    is_second_search: bool  # it was tuned with more trials than the others, to show if theirs were enough
    warnings: list[str] = field(default_factory=list)  # those of all its runs, end to end

    @property
    def name(self) -> str:
        return self.style.title

    @property
    def tau_text(self) -> str:
        return "" if self.tau is None else f"{self.tau:g}".replace("inf", "∞")

    @property
    def full_name(self) -> str:
        return with_values(self.name, ({"τ": self.tau_text} if self.tau else {}) | self.changes)

    @property
    def usable_drifts(self) -> list[DriftRecord]:
        return [drift for drift in self.drifts if drift.age > 0 and drift.draws >= FEWEST_DRAWS]

    @property
    def is_unfinished(self) -> bool:
        return len(self.curves) < self.planned_seeds

    @property
    def seeds_text(self) -> str:
        """`5`, or `3/5` while some are unfinished."""
        return str(len(self.curves)) + f"/{self.planned_seeds}" * self.is_unfinished

    def has_recorded(self, column: str) -> bool:
        return not np.isnan(self.values(column, self.curves)).any()

    def swept_without(self, *keys: str) -> Values:
        return {key: value for key, value in self.swept.items() if key not in keys}

    def values(self, column: str, seeds: Iterable[int]) -> np.ndarray:
        """Shaped (seeds, evaluations). NaN where a run did not record the column."""
        return np.array([[getattr(p, column, None) for p in self.curves[seed]] for seed in seeds], float)


def grouped(arms: Iterable[Arm], key: Callable[[Arm], object]) -> list[list[Arm]]:
    groups = defaultdict(list)
    for arm in arms:
        groups[repr(key(arm))].append(arm)
    return list(groups.values())


def values_of(arms: Iterable[Arm], key: str) -> list[str]:
    return sorted({arm.swept[key] for arm in arms}, key=value_order)


def varied_keys(arms: Sequence[Arm]) -> list[str]:
    """The swept keys in which some arms of one method differ."""
    return [key for key in arms[0].swept if len(values_of(arms, key)) > 1] if arms else []


def tau_distance(tau: float | None, other: float) -> float:
    """In log scale. Rounded, so that the last bit never breaks a tie."""
    logs = [math.log(min(value or math.inf, sys.float_info.max)) for value in (tau, other)]
    return round(abs(logs[0] - logs[1]), 9)


def least_changed(arms: Sequence[Arm]) -> Arm:
    """The unswept arm if there is one, else the middle of those nearest to it. Blind to results."""
    fewest = min(len(arm.changes) for arm in arms)
    nearest = [arm for arm in arms if len(arm.changes) == fewest]
    return nearest[(len(nearest) - 1) // 2]


def closest(arm: Arm, others: Sequence[Arm]) -> Arm | None:
    """The one of `others` to compare `arm` with: it has the same backbone, and most of its other changes.

    One that changes nothing else comes first. Failing that, a method keeps the values that the study gave it,
    such as a learning rate of its own. One that was evaluated at another temperature is never chosen.
    """
    others = [other for other in others if len({arm.evaluated_at, other.evaluated_at} - {None}) < 2]
    others = [other for other in others if other.changes.get("backbone") == arm.changes.get("backbone")]
    others = [other for other in others if other.changes.items() <= arm.changes.items()] or others
    shared = {other: len(other.changes.items() & arm.changes.items()) for other in others}
    return least_changed([o for o in others if shared[o] == max(shared.values())]) if others else None


def plainest(sweeps: Sequence[list[Arm]]) -> list[Arm]:
    """The sweep that changes least else. Empty if there is none."""
    by_first = {arms[0]: arms for arms in sweeps}
    return by_first[least_changed(list(by_first))] if sweeps else []
