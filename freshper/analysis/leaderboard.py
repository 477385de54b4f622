"""Ranks a study's arms at an equal budget, in each setting and in the mean over several."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mode
from typing import NamedTuple

import pandas as pd

from freshper.analysis.differences import find_arm, parse_arm
from freshper.analysis.measures import COSTS, Cost, at_budget, cost_named, sets_of_settings
from freshper.analysis.statistics import (
    SEEDS_FOR_INTERVAL,
    beats,
    mean_over_settings,
    rank_ranges,
    tie_letters,
)
from freshper.analysis.study import Arm, LoadedStudy, Setting, with_values
from freshper.errors import UserError
from freshper.results.looks import distinct_styles
from freshper.results.rows import Row

NamedArms = dict[str, dict[Setting, Arm]]
"""The finished arms to rank. One name may stand for other values in each setting, as in a tuned study."""


def own_label(arm: Arm) -> str:
    """Return an arm's title with the values that tell it from the other arms of its method."""
    if arm not in arm.setting.arms:  # it is a copy that the user has named
        return arm.title
    if arm.is_second_search:
        return with_values(arm.title, arm.changes)
    siblings = [other for other in arm.setting.arms_of(arm.method) if not other.is_second_search]
    if len(siblings) == 1:
        return arm.title
    if len({other.tau for other in siblings}) == 1:
        return with_values(arm.title, arm.changes)
    return arm.full_title


def every_arm(study: LoadedStudy, *, main_only: bool = False) -> NamedArms:
    """Return the study's finished arms. A method's bare title stands for its main arm."""
    named: NamedArms = {}
    for arm in study.arms:
        is_main = arm is arm.setting.main_arms[arm.method]
        if arm.has_results and (is_main or not main_only):
            name = arm.title if is_main and not arm.is_second_search else own_label(arm)
            named.setdefault(name, {})[arm.setting] = arm
    return named


def chosen_arms(study: LoadedStudy, choices: Sequence[str]) -> NamedArms:
    """Return the arms that a user chose, as `ARM` or `ARM as NAME`, each with a colour of its own."""
    found: NamedArms = {}
    for choice in choices:
        typed, *named = re.split(r"\s+as\s+", choice.strip(), maxsplit=1)
        arms = find_arm(study, typed)
        title = next(iter(arms.values())).title
        name = " ".join(named[0].split()) if named else with_values(title, parse_arm(typed)[1])
        for other, others in found.items():
            if name == other or others == arms:
                raise UserError(
                    f"'{choice}' repeats {other}. Choose each arm once, and give each a name of its own, "
                    "as in 'freshper as Ours'."
                )
        found[name] = arms
    styles = distinct_styles(
        {name: next(iter(found[name].values())).style._replace(title=name) for name in found}
    )
    return {
        name: {setting: replace(arm, style=styles[name]) for setting, arm in arms.items()}
        for name, arms in found.items()
    }


@dataclass
class Ranking:
    """The arms that ran in all of some settings. `table` has a row for each, the highest mean first."""

    settings: list[Setting]
    metric: str
    cost: Cost
    budgets: list[float]  # one for each setting
    arms: dict[str, list[Arm]]  # by name, one for each setting
    table: pd.DataFrame

    @property
    def is_overall(self) -> bool:
        return len(self.settings) > 1

    @property
    def title(self) -> str:
        return f"Mean of {len(self.settings)} settings" if self.is_overall else self.settings[0].full_title

    @property
    def metric_name(self) -> str:
        return f"{self.settings[0].run['eval_split']} {self.metric}"

    @property
    def is_ranked(self) -> bool:
        return bool(self.table.best_rank.notna().any())

    @property
    def leader(self) -> pd.Series | None:
        """The row with the highest mean, which alone does not make it the winner."""
        rivals = self.table[self.table.best_rank.notna() if self.is_ranked else self.table.competes]
        return rivals.iloc[0] if len(rivals) > 1 and not self.settings[0].study.is_rehearsal else None

    def in_order(self, names: Sequence[str]) -> pd.DataFrame:
        """Return the table in the order of these names or, without any, as it is."""
        return self.table.loc[[name for name in names if name in self.arms]] if names else self.table


class Leaderboard(NamedTuple):
    cost: Cost
    rankings: list[Ranking]  # over settings, and then in each

    @property
    def title(self) -> str:
        return f"at equal {self.cost.name.replace('_', ' ')}"


def leaderboards(study: LoadedStudy, named: NamedArms) -> list[Leaderboard]:
    """Rank at equal episodes and, if recorded, at equal compute, once some setting has two arms."""
    arms = [arm for by_setting in named.values() for arm in by_setting.values()]
    if len({arm.setting for arm in arms}) == len(arms):
        return []
    costs = [COSTS["episodes"], cost_named(study, "compute")]
    return [leaderboard(study, named, cost) for cost in costs if cost.is_recorded(arms)]


def leaderboard(study: LoadedStudy, named: NamedArms, cost: Cost) -> Leaderboard:
    sets = sets_of_settings(list(by_setting) for by_setting in named.values())
    overall = [_ranking(settings, named, cost) for settings in sets]
    ran = [setting for setting in study.settings if any(setting in arms for arms in named.values())]
    single = [_ranking([setting], named, cost) for setting in ran]
    return Leaderboard(cost, [ranking for ranking in overall if len(ranking.arms) > 1] + single)


def _ranking(settings: list[Setting], named: NamedArms, cost: Cost) -> Ranking:
    is_overall = len(settings) > 1
    metric = "success" if is_overall else settings[0].metric  # only success has one scale in all settings
    budgets, temperatures = {}, {}
    for setting in settings:
        present = [by_setting[setting] for by_setting in named.values() if setting in by_setting]
        budgets[setting], temperatures[setting] = cost.common_budget(present), _usual_temperature(present)

    rows: list[Row] = []
    common, samples = {}, {}
    for name, by_setting in named.items():
        if not all(setting in by_setting for setting in settings):
            continue
        arms = common[name] = [by_setting[setting] for setting in settings]
        samples[name] = [at_budget(arm, metric, cost, budgets[arm.setting]).to_numpy() for arm in arms]
        labels = {own_label(arm) for arm in arms}
        is_comparable = all(arm.eval_temperature in (None, temperatures[arm.setting]) for arm in arms)
        row = {
            "settings": "; ".join(setting.full_title for setting in settings),
            "env": None if is_overall else settings[0].env,
            "name": name,
            "label": labels.pop() if len(labels) == 1 else name,
            "method": arms[0].method,
            "arm": None if is_overall else arms[0].name,
            "equal": cost.name,
            "budget": None if is_overall else budgets[settings[0]],
            "metric": metric,
            "seeds": min(len(arm.seeds) for arm in arms),
            **mean_over_settings(samples[name]).columns("value"),
            "competes": is_comparable and not any(arm.is_second_search for arm in arms),
        }
        rows.append(row | {"best_rank": None, "worst_rank": None, "ties": "", "tied_with_leader": False})
    usual_order = [arm.name for arm in settings[0].arms]
    rows.sort(key=lambda row: (-round(row["value"], 9), usual_order.index(common[row["name"]][0].name)))

    rivals = [row for row in rows if row["competes"] and row["seeds"] >= SEEDS_FOR_INTERVAL]
    if len(rivals) > 1 and not settings[0].study.is_rehearsal:
        wins = beats([samples[row["name"]] for row in rivals])
        ranks, letters = rank_ranges(wins), tie_letters(wins)
        for place, row in enumerate(rivals):
            row["best_rank"], row["worst_rank"] = ranks[place]
            row["ties"] = letters[place]
            row["tied_with_leader"] = place > 0 and not wins[0, place]
    table = pd.DataFrame(rows, index=[row["name"] for row in rows])
    return Ranking(settings, metric, cost, list(budgets.values()), common, table)


def _usual_temperature(arms: list[Arm]) -> float | None:
    known = [arm.eval_temperature for arm in arms if arm.eval_temperature is not None]
    return mode(known) if known else None
