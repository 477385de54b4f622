"""A study's frames, split into its settings and each setting into its arms.

Wherever one arm must be chosen among several, the choice ignores their results. Picking the best would
amount to tuning on the test split.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from freshper.results.loading import load_files
from freshper.results.looks import MethodStyle, method_order, tau_distance, usual_style, value_order
from freshper.results.rows import TRIALS, Row, arm_values, column_of, setting_values, swept_columns
from freshper.swept import short_key

Values = dict[str, str]
EARLIER, LAST = slice(-1), slice(-1, None)  # of a run's evaluations


def shown_key(key: str) -> str:
    return "τ" if key == "tau" else short_key(key)


def shown(value: str) -> str:
    return "∞" if value == "inf" else re.sub(r"^(-?\d+)\.0$", r"\1", " ".join(value.split()))


def spelled(values: Values) -> str:
    """Return swept values as people read them: `τ=10, alpha=0.3`."""
    return ", ".join(f"{shown_key(key)}={shown(value)}" for key, value in values.items())


def with_values(title: str, values: Values) -> str:
    return f"{title} ({spelled(values)})" if values else title


@dataclass(eq=False, repr=False)
class Arm:
    """One method with one value of each swept key, in one setting. Its runs differ only in their seed."""

    setting: "Setting"
    style: MethodStyle
    runs: list[Row]  # the planned ones, as rows of the frame `runs`
    curves: pd.DataFrame  # of the finished runs, by seed and iteration
    staleness: pd.DataFrame

    def __post_init__(self) -> None:
        finished = [run for run in self.runs if run["state"] == "complete"]
        self.run = (finished or self.runs)[0]  # for the columns that all its runs share
        self.seeds = pd.Index([run["seed"] for run in finished], dtype=int)
        self.name: str = self.run["arm"]
        self.method: str = self.run["method"]
        self.tau: float | None = self.run["tau"]
        self.title = self.style.title
        self.swept = ({"tau": str(self.tau)} if self.tau else {}) | arm_values(self.run)
        # Those of its swept values in which it differs from the study's unswept run.
        self.changes = {key: self.swept[key] for key in self.swept if key in self.run["changed"].split()}

    def __repr__(self) -> str:
        return f"<{self.full_title} on {self.setting.full_title}>"

    @property
    def tau_text(self) -> str:
        return shown(self.swept.get("tau", ""))

    @property
    def full_title(self) -> str:
        return with_values(self.title, ({"tau": self.swept["tau"]} if self.tau else {}) | self.changes)

    @property
    def names(self) -> Row:
        """The columns that name the arm in a table."""
        names = {column: self.run[column] for column in ("env", "arm", "method", "tau")}
        return (
            names | {"name": self.full_title} | swept_columns(self.setting.swept | self.swept_without("tau"))
        )

    @property
    def age_unit(self) -> str:
        return self.run["age_unit"] or "updates"

    @property
    def has_results(self) -> bool:
        return len(self.seeds) > 0

    @property
    def lacks_seeds(self) -> bool:
        return len(self.seeds) < len(self.runs)

    @property
    def seeds_text(self) -> str:
        """`5`, or `3/5` while some runs are unfinished."""
        return f"{len(self.seeds)}/{len(self.runs)}" if self.lacks_seeds else str(len(self.seeds))

    @property
    def is_baseline(self) -> bool:
        return self.method == self.setting.study.baseline

    @property
    def is_second_search(self) -> bool:
        """Whether it was tuned with more trials than the others, to show if theirs were enough."""
        return self.setting.study.is_tuned and TRIALS in self.swept

    @property
    def eval_temperature(self) -> float | None:
        """The temperature that it was evaluated at, if its runs recorded one."""
        own = self.run["eval_temperature"]
        return self.run["temperature"] if own is None else own

    def is_comparable_with(self, other: "Arm") -> bool:
        return len({self.eval_temperature, other.eval_temperature} - {None}) < 2

    def swept_without(self, *keys: str) -> Values:
        return {key: value for key, value in self.swept.items() if key not in keys}

    def values(self, column: str) -> np.ndarray:
        """Return a column of `curves`, shaped (seeds, evaluations). It is NaN where a run lacks it."""
        if not self.has_results:
            return np.empty((0, 1))
        if column not in self.curves:
            return np.full_like(self.values("iteration"), np.nan)
        return self._numbers[:, :, self.curves.columns.get_loc(column)]

    @cached_property
    def _numbers(self) -> np.ndarray:
        return self.curves.to_numpy(float).reshape(len(self.seeds), -1, self.curves.shape[1])

    def has_recorded(self, column: str) -> bool:
        return not np.isnan(self.values(column)).any()

    def partner(self, method: str) -> "Arm | None":
        """Return the arm of `method` that this one is compared with.

        It has the same backbone and was evaluated alike. If `method` was swept, it is the arm that shares
        most of this one's changes, and if possible makes no other.
        """
        fits = {}
        for other in self.setting.at_default_tau(method):
            same_backbone = other.changes.get("backbone") == self.changes.get("backbone")
            if same_backbone and other.is_comparable_with(self) and not other.is_second_search:
                shared = other.changes.items() & self.changes.items()
                fits[other] = (len(shared) == len(other.changes), len(shared))
        if not fits:
            return None
        return least_changed([other for other in fits if fits[other] == max(fits.values())])

    @cached_property
    def baseline(self) -> "Arm | None":
        """The arm of the study's baseline method that gains are measured against."""
        return self.partner(self.setting.study.baseline)


def least_changed(arms: Sequence[Arm]) -> Arm:
    """Return the arm that changes the fewest keys, or the middle one of several such."""
    fewest = min(len(arm.changes) for arm in arms)
    nearest = [arm for arm in arms if len(arm.changes) == fewest]
    return nearest[(len(nearest) - 1) // 2]


def main_sweep(sweeps: Sequence[list[Arm]]) -> list[Arm]:
    """Return the sweep that changes the fewest other keys, or no arms if there is no sweep."""
    by_first_arm = {arms[0]: arms for arms in sweeps}
    return by_first_arm[least_changed(list(by_first_arm))] if sweeps else []


def grouped(arms: Iterable[Arm], key: Callable[[Arm], object]) -> list[list[Arm]]:
    groups = defaultdict(list)
    for arm in arms:
        groups[repr(key(arm))].append(arm)
    return list(groups.values())


def values_of(arms: Iterable[Arm], key: str) -> list[str]:
    return sorted({arm.swept.get(key, "") for arm in arms}, key=value_order)


def varied_keys(arms: Sequence[Arm]) -> list[str]:
    """Return the swept keys in which some arms of one method differ."""
    return [key for key in arms[0].swept if len(values_of(arms, key)) > 1] if arms else []


def with_baselines(arms: Sequence[Arm]) -> list[Arm]:
    """Return the arms, after those of their baselines that are not among them."""
    baselines = [arm.baseline for arm in arms if arm.baseline and arm.baseline not in arms]
    return list(dict.fromkeys([*baselines, *arms]))


def measure_column(test_set: str, measure: str) -> str:
    """Return the column of `curves` for a measure on a named test set, or on the setting's own for ""."""
    return column_of(f"{test_set}/{measure}" if test_set else measure)


@dataclass(eq=False, repr=False)
class Setting:
    """One task, with the arms that ran on it, in the order of the tables."""

    study: "LoadedStudy"
    run: Row  # any of its runs, for the columns that they all share
    arms: list[Arm] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.env: str = self.run["env"]
        self.metric: str = self.run["metric"]
        self.swept = setting_values(self.run)  # what sets it apart from the other settings of its `env`
        self.title = " ".join(self.run["title"].split())
        self.full_title = with_values(self.title, self.swept)
        self.metric_name = f"{self.run['eval_split']} {self.metric}"
        self.is_control = self.run["figure"] == "controls"  # one of the paper's easy tasks
        self.eval_samples = int(self.run["eval_samples"] or 1)
        self.test_sets = ["", *(self.run["test_sets"] or "").split()]

    def __repr__(self) -> str:
        return f"<{self.full_title}>"

    @property
    def age_unit(self) -> str:
        """The unit of its τ. It is empty if no arm has one."""
        return " or ".join(dict.fromkeys(arm.age_unit for arm in self.arms if arm.tau))

    @property
    def finished_arms(self) -> list[Arm]:
        return [arm for arm in self.arms if arm.has_results]

    @cached_property
    def main_arms(self) -> dict[str, Arm]:
        """The arm that stands for each method: the least changed one, at the default τ."""
        methods = dict.fromkeys(arm.method for arm in self.arms)
        return {method: least_changed(self.at_default_tau(method)) for method in methods}

    def arms_of(self, method: str) -> list[Arm]:
        return [arm for arm in self.arms if arm.method == method]

    def nearest_default_tau(self, arms: Iterable[Arm]) -> Arm:
        return min(arms, key=lambda arm: tau_distance(arm.tau, self.run["default_tau"]))

    def at_default_tau(self, method: str) -> list[Arm]:
        """Return one arm of a method for each combination of its other swept values."""
        sweeps = grouped(self.arms_of(method), lambda arm: arm.swept_without("tau"))
        return [self.nearest_default_tau(arms) for arms in sweeps]

    def sweeps(self, method: str, key: str) -> list[list[Arm]]:
        """Return the sets of a method's arms that differ in `key` alone."""
        arms = self.arms_of(method) if key == "tau" else self.at_default_tau(method)
        groups = grouped(
            (arm for arm in arms if not arm.is_second_search), lambda arm: arm.swept_without(key)
        )
        return [arms for arms in groups if len(arms) > 1]

    def weight_pairs(self) -> dict[Arm, Arm]:
        """Return FreshPER with importance weights for each arm without them, where the two share their τ."""
        pairs = [(one, other) for one in self.arms_of("freshper") for other in self.arms_of("freshper_is")]
        pairs = [
            (one, other) for one, other in pairs if one.tau == other.tau and one.is_comparable_with(other)
        ]
        matching = {one: other for one, other in pairs if one.changes == other.changes}
        # Each method may have values of its own, such as a learning rate.
        return matching or {one: other for one, other in pairs if one.partner("freshper_is") is other}

    def weight_pair(self, tau: float) -> list[Arm]:
        """Return the least changed of `weight_pairs`, at `tau` or else nearest the default, if any."""
        pairs = self.weight_pairs()
        if not pairs:
            return []
        changes = least_changed(list(pairs)).changes
        arms = [arm for arm in pairs if arm.changes == changes]
        unweighted = self.nearest_default_tau([arm for arm in arms if arm.tau == tau] or arms)
        return [unweighted, pairs[unweighted]]

    def fewest(self, count: str, evaluations: slice = slice(None), test_set: str = "") -> int | None:
        """Return the fewest problems or episodes that any of those evaluations used, if there was one."""
        counts = [arm.values(measure_column(test_set, count))[:, evaluations].ravel() for arm in self.arms]
        known = [value for value in np.concatenate(counts) if not np.isnan(value)]
        return int(min(known)) if known else None

    def ends_on_other_problems(self, test_set: str = "") -> bool:
        return self.fewest("problems", EARLIER, test_set) != self.fewest("problems", LAST, test_set)

    def pass_at(self, test_set: str = "") -> list[int]:
        """Return each k for which some run ended with a pass@k."""
        prefix, found = measure_column(test_set, "pass@"), set()
        for arm in self.arms:
            for column in arm.curves.columns:
                k = column.removeprefix(prefix)
                if k != column and k.isdecimal() and not np.isnan(arm.values(column)[:, -1]).all():
                    found.add(int(k))
        return sorted(found)


class LoadedStudy:
    """The study whose collected files are in a folder, with its frames as `results`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.resolve().name
        self.results = results = load_files(folder)
        self.baseline = results.baseline
        self.is_rehearsal = bool(results.runs.rehearsal.any())
        self.is_tuned = any((folder / name).exists() for name in ("tuning.json", "trials"))

        curves, staleness = _numbers_by_arm(results.curves), _numbers_by_arm(results.staleness)
        runs_by_arm = defaultdict(list)
        for run in results.runs.astype(object).where(results.runs.notna(), None).to_dict("records"):
            runs_by_arm[run["env"], run["arm"]].append(run)

        settings: dict[object, Setting] = {}
        for name, runs in runs_by_arm.items():
            run = runs[0]
            setting = settings.setdefault((run["env"], *setting_values(run).items()), Setting(self, run))
            style = MethodStyle(run["method_title"], run["method_colour"], run["method_marker"])
            setting.arms.append(Arm(setting, style, runs, curves[name], staleness[name]))
        self.settings = list(settings.values())
        self.arms = [arm for setting in self.settings for arm in setting.arms]
        self.methods = sorted({arm.method for arm in self.arms}, key=method_order)

    def title_of(self, method: str) -> str:
        """Return a method's title, whether or not the study has runs of it."""
        return (
            next((arm.title for arm in self.arms if arm.method == method), None) or usual_style(method).title
        )


def _numbers_by_arm(frame: pd.DataFrame) -> dict[Any, pd.DataFrame]:
    """Split a frame's numeric columns by `env` and `arm`. An arm without rows gets an empty frame."""
    text = [column for column in frame if column in ("env", "arm", "method") or column.startswith("swept.")]
    numbers = frame.drop(columns=text).astype(float)
    return defaultdict(lambda: numbers.iloc[:0], list(numbers.groupby([frame.env, frame.arm])))
