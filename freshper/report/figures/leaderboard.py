"""The leaderboard as a figure, and the learning curves of the arms that a user chose."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes

from freshper.report.arm import Arm
from freshper.report.effort import Effort
from freshper.report.figures.arms import MOST_CURVES
from freshper.report.figures.curves import Curves
from freshper.report.figures.pages import Page, curves_page, seed_counts, seeds_text
from freshper.report.figures.panels import Stroke, lacking_seeds
from freshper.report.figures.rows import Rows, shortened
from freshper.report.leaderboard.entrants import Lineup
from freshper.report.leaderboard.rankings import Board, Ranking, Standing

MOST_PANELS = 4
_BELOW = 0.3  # from the mark at equal episodes to that at equal compute, in rows


def leaderboard_page(boards: Sequence[Board], order: Sequence[str] = ()) -> Page:
    """Only rankings with ranks are drawn and, of many, only the means over settings if there are any."""
    ranked = [ranking for ranking in boards[0].rankings if ranking.is_ranked] if boards else []
    only_overall = not order and len(ranked) > MOST_PANELS and any(one.is_overall for one in ranked)
    panels = []
    for rankings in zip(*(board.rankings for board in boards), strict=True):
        if (first := rankings[0]).is_ranked and (first.is_overall or not only_overall):
            rows = sorted(first.standings, key=lambda one: order.index(one.name) if order else 0)
            by_budget = {board.title: ranking for board, ranking in zip(boards, rankings, strict=True)}
            panels.append(Standings(first.settings[0], [row.arms[0] for row in rows], rows, by_budget))
    explanation = [
        f"Marks: the mean of {seeds_text(seed_counts(panels))}. Bars: its 95% t-interval.",
        "At equal episodes, brackets give the range of an arm's true rank, and shaded rows are tied with the "
        "highest mean, allowing for all pairs.",
        *(board.effort.caption for board in boards if board.effort.caption),
    ]
    return Page(panels, " ".join(explanation), title="Leaderboard")


@dataclass(frozen=True)
class Standings(Rows):
    rows: list[Standing]
    by_budget: dict[str, Ranking]  # the first is at equal episodes

    @property
    def ranking(self) -> Ranking:
        return next(iter(self.by_budget.values()))

    @property
    def title(self) -> str:
        return self.ranking.title if self.ranking.is_overall else super().title

    def notes(self) -> list[str]:
        if self.ranking.is_overall:
            titles = dict.fromkeys(setting.title for setting in self.ranking.settings)
            return [", ".join(titles)]
        return super().notes() + lacking_seeds({row.label: row.arms[0] for row in self.rows})

    def row_names(self) -> list[str]:
        return [shortened(row.label) + f" [{row.rank_text}]" * bool(row.ranks) for row in self.rows]

    def strokes(self) -> dict[str, Stroke]:
        filled = Stroke("black", "o", markeredgewidth=0.6)
        hollow = filled._replace(linewidth=0.5, markersize=2.8, markerfacecolor="white")
        return dict(zip(map(str.capitalize, self.by_budget), (filled, hollow), strict=False))

    def draw(self, axes: Axes) -> None:
        leader = self.ranking.leader
        for place, row in enumerate(self.rows):
            if leader and row.name in (leader.name, *leader.tied_with):
                axes.axhspan(place - 0.4, place + 0.6, color="#F3EFDD", linewidth=0, zorder=0)
        for number, ranking in enumerate(self.by_budget.values()):
            values = {one.name: one.value for one in ranking.standings}
            self.draw_estimates(
                axes, [values[row.name] for row in self.rows], _BELOW * number, hollow=number > 0
            )
        self.name_rows(axes, self.ranking.metric_name.capitalize())


class ChosenCurves(Curves):
    """Each arm has a name and a colour of its own, even beside another of its method."""

    def by_method(self) -> list[list[Arm]]:
        return [[arm] for arm in self.arms]


def chosen_curves_page(lineups: Sequence[Lineup], against: Effort) -> Page:
    """If a setting's arms need several panels, the first arm is in each of them, for reference."""
    panels = []
    for setting, entrants in lineups:
        first, others = [one.arm for one in entrants[:1]], [one.arm for one in entrants[1:]]
        for start in range(0, max(len(first), len(others)), MOST_CURVES - 1):
            panels.append(ChosenCurves(setting, first + others[start:][: MOST_CURVES - 1], against))
    return curves_page(panels)
