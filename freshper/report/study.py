"""A study as its settings, each of which says what arms a table or figure gets."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from freshper.report.arm import Arm, closest, grouped, least_changed, tau_distance
from freshper.report.methods import BASELINE, in_order
from freshper.report.values import Values, with_values
from freshper.results.records import Run, column_of

REHEARSAL = "Rehearsal with no verdict: these runs test the workflow, not the methods."
ALL, EARLIER, LAST = slice(None), slice(-1), slice(-1, None)  # of a run's evaluations


@dataclass(frozen=True)
class Setting:
    spec: Run  # any of its runs, for what they all share
    swept: Values  # what sets it apart from the other settings of its `env`
    arms: list[Arm]  # by method, then by swept values, then by τ
    is_rehearsal: bool  # true of every setting, if any run of the study is one
    is_tuned: bool  # its arms are the winners of a search, so their values differ without being swept
    test_set: str = ""  # the named one that `column` and the counts of problems refer to, or else its own

    @property
    def title(self) -> str:
        return " ".join(self.spec.title.split())

    @property
    def full_title(self) -> str:
        return with_values(self.title, self.swept)

    @property
    def age_unit(self) -> str:
        """The unit of its τ."""
        return " or ".join(dict.fromkeys(arm.age_unit for arm in self.arms if arm.tau))

    @property
    def metric_name(self) -> str:
        return f"{self.spec.eval_split} {self.spec.metric}"

    @property
    def samples(self) -> int:
        return self.spec.eval_samples or 1

    @property
    def success_name(self) -> str:
        return f"avg@{self.samples}" if self.samples > 1 else "success"

    @property
    def temperatures(self) -> list[float]:
        """Of evaluation. There are several only if each arm is evaluated at its own training temperature."""
        return sorted({arm.evaluated_at for arm in self.arms if arm.evaluated_at is not None})

    @property
    def temperature_text(self) -> str:
        if len(self.temperatures) != 1:
            return "each arm's training temperature"
        return f"temperature {self.temperatures[0]:g}" if self.temperatures[0] else "greedy"

    @property
    def test_set_title(self) -> str:
        return f"test set {self.test_set}" if self.test_set else f"{self.spec.eval_split} split"

    def on_each_test_set(self) -> list[Self]:
        """Its own comes first."""
        return [replace(self, test_set=name) for name in ["", *(self.spec.test_sets or "").split()]]

    def column(self, measure: str) -> str:
        return column_of(f"{self.test_set}/{measure}" if self.test_set else measure)

    def pass_at(self) -> list[int]:
        """Each k for which some run ended with a pass@k."""
        pattern = re.compile(re.escape(self.column("pass@")) + r"(\d+)")
        names = {name for arm in self.arms for curve in arm.curves.values() for name in curve[-1].measures}
        return sorted(int(match[1]) for name in names if (match := pattern.fullmatch(name)))

    @cached_property
    def ends_on_other_problems(self) -> bool:
        return self.distinct_problems(EARLIER) != self.distinct_problems(LAST)

    @property
    def problems_text(self) -> str:
        """Empty before a run has finished."""
        earlier, last = self.distinct_problems(EARLIER), self.distinct_problems(LAST)
        if last is None:
            return ""
        if earlier in (None, last):
            return f"{last:,} distinct problem{'s' * (last != 1)}"
        return f"{last:,} distinct problems at the last evaluation and {earlier:,} before"

    def distinct_problems(self, evaluations: slice = ALL) -> int | None:
        return self.fewest("problems", evaluations)

    def fewest(self, count: str, evaluations: slice) -> int | None:
        """The fewest problems or episodes that any of those evaluations used; None before a run finishes."""
        curves = (curve[evaluations] for arm in self.arms for curve in arm.curves.values())
        column = self.column(count)
        values = (getattr(point, column, None) for curve in curves for point in curve)
        return min((int(value) for value in values if value is not None), default=None)

    def identity(self, arm: Arm) -> dict[str, object]:
        """The columns that name an arm in a table's CSV file."""
        return {"env": self.spec.env, "arm": arm.identifier, "method": arm.method, "tau": arm.tau}

    def arms_of(self, method: str) -> list[Arm]:
        return [arm for arm in self.arms if arm.method == method]

    def at_default_tau(self, method: str) -> list[Arm]:
        """One arm for each combination of swept values."""
        return [self.nearest_default(arms) for arms in grouped(self.arms_of(method), lambda arm: arm.swept)]

    def main_arms(self) -> list[Arm]:
        return [arm for method in methods_of([self]) if (arm := self.main_arm(method))]

    def main_arm(self, method: str) -> Arm | None:
        return least_changed(arms) if (arms := self.at_default_tau(method)) else None

    def tau_sweeps(self) -> list[list[Arm]]:
        return [arms for arms in grouped(self.arms, lambda arm: (arm.method, arm.swept)) if len(arms) > 1]

    def key_sweeps(self, method: str, key: str) -> list[list[Arm]]:
        """The sets of a method's arms that differ in `key` alone."""
        arms = [arm for arm in self.at_default_tau(method) if not arm.is_second_search]
        groups = grouped(arms, lambda arm: arm.swept_without(key))
        return [arms for arms in groups if len(arms) > 1]

    def weight_pair(self, tau: float) -> list[Arm]:
        """The plainest of `weight_pairs`, at `tau` or else nearest the default. Empty if there is none."""
        pairs = dict(self.weight_pairs())
        if not pairs:
            return []
        changes = least_changed(list(pairs)).changes
        arms = [arm for arm in pairs if arm.changes == changes]
        plain = self.nearest_default([arm for arm in arms if arm.tau == tau] or arms)
        return [plain, pairs[plain]]

    def weight_pairs(self) -> list[tuple[Arm, Arm]]:
        """FreshPER without and with importance weights, at each τ and swept values that both have.

        If they share no swept values, as when each has its own learning rate, the closest arms are paired.
        """
        plain, weighted = self.arms_of("freshper"), self.arms_of("freshper_is")
        nearest = ((one, closest(one, [arm for arm in weighted if arm.tau == one.tau])) for one in plain)
        pairs = [(one, other) for one, other in nearest if other]
        return [(one, other) for one, other in pairs if one.changes == other.changes] or pairs

    def baseline_of(self, arm: Arm) -> Arm | None:
        return self.counterpart(arm, BASELINE)

    def counterpart(self, arm: Arm, method: str) -> Arm | None:
        """The arm of another method that `arm` is compared with."""
        return closest(arm, [other for other in self.at_default_tau(method) if not other.is_second_search])

    def beside_baseline(self, arms: Sequence[Arm]) -> list[Arm]:
        """An ablation's arms after their on-policy arms. An ablation without arms stays empty."""
        return list(dict.fromkeys([*filter(None, map(self.baseline_of, arms)), *arms]))

    def nearest_default(self, arms: Sequence[Arm]) -> Arm:
        """Chosen among planned arms and blind to results: picking the best τ would tune on the test split."""
        return min(arms, key=lambda arm: tau_distance(arm.tau, self.spec.default_tau))


def methods_of(settings: Iterable[Setting]) -> list[str]:
    return in_order(arm.method for setting in settings for arm in setting.arms)
