"""What the page's leaderboard shows: its tables, and the curves that its script draws."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from freshper.report.arm import Arm
from freshper.report.effort import EFFORTS
from freshper.report.leaderboard.rankings import Board, Ranking, Standing
from freshper.report.methods import BASELINE
from freshper.report.statistics import band
from freshper.report.tables.leaderboard import cells, details, verdict

MOST_NAMED = 3
SHOWN_AT_FIRST = 4  # the highest arms' curves, beside on-policy's


class SortableCell(NamedTuple):
    text: str
    key: float | str | None = None  # in ascending order; an empty cell always comes last


class View(NamedTuple):
    """One ranking, at every budget."""

    title: str
    headlines: list[tuple[str, str, str]]  # of each budget: its title, details and verdict
    rows: list[list[SortableCell]]


def views(boards: Sequence[Board]) -> list[View]:
    found = []
    for rankings in zip(*(board.rankings for board in boards), strict=True):
        pairs = zip(boards, rankings, strict=True)
        headlines = [(board.title.capitalize(), details(board, one), verdict(one)) for board, one in pairs]
        found.append(
            View(_title(rankings[0]), headlines, [_row(one, rankings) for one in rankings[0].standings])
        )
    return found


def _title(ranking: Ranking) -> str:
    """A few settings are named, since several sets may have as many."""
    titles = [setting.full_title for setting in ranking.settings]
    return f"Mean of {'; '.join(titles)}" if 1 < len(titles) <= MOST_NAMED else ranking.title


def _row(standing: Standing, rankings: Sequence[Ranking]) -> list[SortableCell]:
    row = [SortableCell(standing.label, standing.label), SortableCell(standing.seeds_text, standing.seeds)]
    for ranking in rankings:
        place, own = next((n, one) for n, one in enumerate(ranking.standings) if one.name == standing.name)
        keys = [round(own.value.mean, 8), place if own.ranks else None, own.letters or None]
        row += map(SortableCell, cells(ranking, own), keys)
    return row


def curve_data(boards: Sequence[Board], against: str) -> dict[str, object]:
    """For `report.js`. A view lists its arms, and the charts of its settings, by their place."""
    rankings = boards[0].rankings
    single = [ranking for ranking in rankings if not ranking.is_overall]
    axes = dict.fromkeys([against, "iterations", *(board.equal for board in boards)])
    arms = [one.arms[0] for ranking in single for one in ranking.standings]
    axes = {name: None for name in axes if all(map(EFFORTS[name].is_recorded, arms))}
    charts = [
        {
            "title": ranking.title,
            "label": ranking.metric_name.capitalize(),
            "curves": [
                {"name": one.name, **_curve(one.arms[0], ranking.metric, [*axes])}
                for one in ranking.standings
            ],
        }
        for ranking in single
    ]
    places = {id(ranking.settings[0]): place for place, ranking in enumerate(single)}
    return {
        "axes": [EFFORTS[name].label for name in axes],
        "charts": charts,
        "views": [
            {"charts": [places[id(setting)] for setting in ranking.settings], "arms": _arms(ranking)}
            for ranking in rankings
        ],
    }


def _arms(ranking: Ranking) -> list[dict[str, object]]:
    methods = [one.arms[0].method for one in ranking.standings]
    return [
        {
            "name": one.name,
            "label": one.label,
            "colour": one.arms[0].style.colour,
            "dash": methods[:place].count(methods[place]),  # arms of one method share its colour
            "shown": place < SHOWN_AT_FIRST or (methods[place] == BASELINE and one.name == one.arms[0].name),
        }
        for place, one in enumerate(ranking.standings)
    ]


def _curve(arm: Arm, metric: str, axes: Sequence[str]) -> dict[str, object]:
    def listed(numbers: np.ndarray, places: int = 4) -> object:
        return (numbers.round(places) + 0.0).tolist()

    values = arm.values(metric, arm.curves)
    low, high = band(values, metric)
    spent = [listed(EFFORTS[name].spent(arm), 1) for name in axes]
    return {"x": spent, "mean": listed(values.mean(axis=0)), "low": listed(low), "high": listed(high)}
