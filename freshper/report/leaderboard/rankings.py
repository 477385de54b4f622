"""A study's arms in order, in each setting and over settings, at an equal budget."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from freshper.report.arm import Arm
from freshper.report.effort import EFFORTS, Effort, effort_for
from freshper.report.leaderboard.budget import at_budget, common_budget, sets_of_settings
from freshper.report.leaderboard.entrants import Entrant, Lineup
from freshper.report.leaderboard.ranks import beats, rank_ranges, tie_letters
from freshper.report.numbers import ABSENT, places_for
from freshper.report.statistics import SEEDS_FOR_INTERVAL, Estimate, weighted_sum
from freshper.report.study import Setting


@dataclass(frozen=True)
class Standing:
    name: str
    label: str  # with the values that set it apart, if they are the same in all these settings
    arms: list[Arm]  # one in each setting
    samples: list[np.ndarray]  # likewise, by seed
    value: Estimate
    competes: bool  # false of a second search, and of an arm that was evaluated otherwise
    ranks: tuple[int, int] | None = None
    letters: str = ""
    tied_with: tuple[str, ...] = ()

    @property
    def seeds(self) -> int:
        return min(map(len, self.samples))

    @property
    def seeds_text(self) -> str:
        planned = [arm.planned_seeds for arm in self.arms if arm.is_unfinished]
        return f"{self.seeds}/{max(planned)}" if planned else str(self.seeds)

    @property
    def rank_text(self) -> str:
        return "–".join(map(str, dict.fromkeys(self.ranks))) if self.ranks else ABSENT


@dataclass(frozen=True)
class Ranking:
    settings: list[Setting]
    metric: str
    budgets: list[float]  # one for each setting
    standings: list[Standing]  # the highest mean first

    @property
    def is_overall(self) -> bool:
        return len(self.settings) > 1

    @property
    def title(self) -> str:
        return f"Mean of {len(self.settings)} settings" if self.is_overall else self.settings[0].full_title

    @property
    def metric_name(self) -> str:
        return f"{self.settings[0].spec.eval_split} {self.metric}"

    @property
    def places(self) -> int:
        return places_for([standing.value for standing in self.standings])

    @property
    def is_ranked(self) -> bool:
        return any(standing.ranks for standing in self.standings)

    @property
    def leader(self) -> Standing | None:
        """It has the highest mean, which alone does not make it the winner."""
        rivals = [one for one in self.standings if (one.ranks if self.is_ranked else one.competes)]
        return rivals[0] if len(rivals) > 1 and not self.settings[0].is_rehearsal else None


class Board(NamedTuple):
    equal: str  # the name of the effort that all runs have spent alike
    rankings: list[Ranking]  # over settings, then in each

    @property
    def effort(self) -> Effort:
        return EFFORTS[self.equal]

    @property
    def title(self) -> str:
        return f"at equal {self.equal.replace('_', ' ')}"


def leaderboards(lineups: Sequence[Lineup]) -> list[Board]:
    """At equal episodes, and at equal compute. There are none until some setting has two finished arms."""
    if all(len(lineup.entrants) < 2 for lineup in lineups):
        return []
    arms = [entrant.arm for lineup in lineups for entrant in lineup.entrants]
    names = ("episodes", effort_for([lineup.setting for lineup in lineups], "compute"))
    return [board(lineups, name) for name in names if all(map(EFFORTS[name].is_recorded, arms))]


def board(lineups: Sequence[Lineup], equal: str) -> Board:
    lineups = [lineup for lineup in lineups if lineup.entrants]
    places: dict[str, list[int]] = {}
    for place, lineup in enumerate(lineups):
        for entrant in lineup.entrants:
            places.setdefault(entrant.name, []).append(place)
    sets = sets_of_settings([lineup.setting for lineup in lineups], places.values())
    groups = [[lineups[place] for place in own] for own in sets]
    overall = [_ranking(group, EFFORTS[equal]) for group in groups]
    single = [_ranking([lineup], EFFORTS[equal]) for lineup in lineups]
    return Board(equal, [ranking for ranking in overall if len(ranking.standings) > 1] + single)


def _ranking(lineups: Sequence[Lineup], effort: Effort) -> Ranking:
    """Of the arms that ran in all these settings. Only success has one scale in several of them."""
    settings = [lineup.setting for lineup in lineups]
    metric = "success" if len(settings) > 1 else settings[0].spec.metric
    budgets = [common_budget((entrant.arm for entrant in lineup.entrants), effort) for lineup in lineups]
    temperatures = [_usual_temperature(lineup.entrants) for lineup in lineups]
    by_name = [{entrant.name: entrant for entrant in lineup.entrants} for lineup in lineups]
    standings = []
    for name, local_name, _ in lineups[0].entrants:
        if all(name in entrants for entrants in by_name):
            arms = [entrants[name].arm for entrants in by_name]
            label = local_name if all(one[name].local_name == local_name for one in by_name) else name
            values = [at_budget(arm, metric, effort, spent) for arm, spent in zip(arms, budgets, strict=True)]
            samples = [np.array([*by_seed.values()]) for by_seed in values]
            competes = all(
                arm.evaluated_at in (None, temperature) and not arm.is_second_search
                for arm, temperature in zip(arms, temperatures, strict=True)
            )
            value = weighted_sum(samples, [1 / len(samples)] * len(samples))
            standings.append(Standing(name, label, arms, samples, value, competes))
    standings.sort(key=lambda standing: -round(standing.value.mean, 9))
    return Ranking(settings, metric, budgets, standings if settings[0].is_rehearsal else _ranked(standings))


def _usual_temperature(entrants: Sequence[Entrant]) -> float | None:
    known = Counter(one.arm.evaluated_at for one in entrants if one.arm.evaluated_at is not None)
    return max(known, key=known.__getitem__, default=None)


def _ranked(standings: list[Standing]) -> list[Standing]:
    rivals = [one for one in standings if one.competes and one.seeds >= SEEDS_FOR_INTERVAL]
    if len(rivals) < 2:
        return standings
    wins = beats([one.samples for one in rivals])
    ranked = {}
    for one, ranks, letters, apart in zip(
        rivals, rank_ranges(wins), tie_letters(wins), wins | wins.T, strict=True
    ):
        tied = [rivals[place].name for place in np.flatnonzero(~apart) if rivals[place] is not one]
        ranked[one.name] = replace(one, ranks=ranks, letters=letters, tied_with=tuple(tied))
    return [ranked.get(one.name, one) for one in standings]
