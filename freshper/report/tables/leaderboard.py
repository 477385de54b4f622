"""The leaderboard at each budget: in full, and as one grid of arms and settings for a paper."""

from collections.abc import Iterator, Sequence

from freshper.report.leaderboard.rankings import Board, Ranking, Standing
from freshper.report.leaderboard.ranks import ERROR_RATE
from freshper.report.numbers import ABSENT, estimate_columns, interval, rounded, span
from freshper.report.statistics import SEEDS_FOR_INTERVAL
from freshper.report.tables.markup import Cell, Section, Summary, Table

NAMES = ("leaderboard", "leaderboard_compute")  # of the files, in the order of the boards
HEADER = ("Method", "Seeds", "Value", "Rank", "Ties")
ALLOWANCE = (
    f"Ties allow for every pair in a ranking, so that it separates any truly equal arms at most "
    f"{ERROR_RATE:.0%} of the time. A tie does not show that two arms are equal."
)


def leaderboard_tables(boards: Sequence[Board], order: Sequence[str] = ()) -> dict[str, Table | None]:
    """With an `order` of names, rows follow that and not their values."""
    tables = {name: _table(board, order) for name, board in zip(NAMES, boards, strict=False)}
    return {name: tables.get(name) for name in NAMES}


def _table(board: Board, order: Sequence[str]) -> Table:
    sections, records = [], []
    for ranking in board.rankings:
        standings = sorted(ranking.standings, key=lambda one: order.index(one.name) if order else 0)
        rows = [[one.label, one.seeds_text, *cells(ranking, one)] for one in standings]
        sections.append(
            Section(ranking.title, f"{details(board, ranking)}. {verdict(ranking)}".strip(), rows)
        )
        records += [_record(board, ranking, one) for one in standings]
    caption = f"Leaderboard {board.title}"
    return Table(caption, HEADER, sections, [*notes([board])], records, summary(board, order))


def cells(ranking: Ranking, standing: Standing) -> list[str]:
    return [interval(standing.value, ranking.places), standing.rank_text, standing.letters or ABSENT]


def details(board: Board, ranking: Ranking) -> str:
    if ranking.is_overall:
        return f"{ranking.metric_name} on {'; '.join(setting.full_title for setting in ranking.settings)}"
    unit = "episodes" if board.equal == "episodes" else f"of {board.equal.replace('_', ' ')}"
    return f"{ranking.metric_name} after {ranking.budgets[0]:,.0f} {unit}"


def verdict(ranking: Ranking) -> str:
    if not (ranking.is_ranked and (leader := ranking.leader)):
        return ""
    if not (others := len(leader.tied_with)):
        return f"{leader.label} wins."
    return f"No winner: {leader.label} has the highest mean, but is tied with {others} more."


def _record(board: Board, ranking: Ranking, standing: Standing) -> dict[str, object]:
    best, worst = standing.ranks or (None, None)
    setting, arm = ranking.settings[0], standing.arms[0]
    return {
        "settings": "; ".join(setting.full_title for setting in ranking.settings),
        "env": None if ranking.is_overall else setting.spec.env,
        "name": standing.name,
        "method": arm.method,
        "arm": None if ranking.is_overall else arm.identifier,
        "equal": board.equal,
        "budget": None if ranking.is_overall else rounded(ranking.budgets[0]),
        "metric": ranking.metric,
        "seeds": standing.seeds,
        **estimate_columns({"value": standing.value}, ["value"]),
        "best_rank": best,
        "worst_rank": worst,
        "ties": standing.letters,
    }


def notes(boards: Sequence[Board]) -> Iterator[str]:
    if any(ranking.is_ranked for board in boards for ranking in board.rankings):
        yield f"Rank is the range of an arm's true rank. Arms that share a letter are tied. {ALLOWANCE}"
    yield from _values(boards)
    yield from _unranked(boards[0])


def _values(boards: Sequence[Board]) -> Iterator[str]:
    rankings = boards[0].rankings
    if any(one.value.margin is not None for ranking in rankings for one in ranking.standings):
        yield "Values are means over seeds, ± the 95% t-interval of that mean alone."
    else:
        yield f"Below {SEEDS_FOR_INTERVAL} seeds there are no intervals: any difference may be noise."
    if any(_stops_some_run_early(board) for board in boards):
        yield (
            "The budget is the least that any run of the setting spent. A run that went further is read "
            "between two of its evaluations, before its learning rate has finished its schedule."
        )
        if any(setting.ends_on_other_problems for ranking in rankings for setting in ranking.settings):
            yield "The last evaluation is on other problems than the earlier ones, which such a run uses."
    yield from (board.effort.caption for board in boards if board.effort.caption)


def _stops_some_run_early(board: Board) -> bool:
    return any(
        board.effort.by_seed(arm)[:, -1].max() > budget
        for ranking in board.rankings
        for standing in ranking.standings
        for arm, budget in zip(standing.arms, ranking.budgets, strict=True)
    )


def _unranked(board: Board) -> Iterator[str]:
    standings = [one for ranking in board.rankings for one in ranking.standings]
    if any(one.seeds < SEEDS_FOR_INTERVAL for one in standings):
        yield f"An arm needs {SEEDS_FOR_INTERVAL} seeds to be ranked."
    if names := dict.fromkeys(one.label for one in standings if one.arms[0].is_second_search):
        yield f"Not ranked, since they had more trials of tuning than the others: {', '.join(names)}."
    others = (one for one in standings if not (one.competes or one.arms[0].is_second_search))
    if names := dict.fromkeys(one.label for one in others):
        yield f"Not ranked, since they were evaluated at another temperature: {', '.join(names)}."
    if any(arm.is_unfinished for one in standings for arm in one.arms):
        yield "Unfinished runs are left out, which flatters an arm whose worst runs failed."


def summary(board: Board, order: Sequence[str] = ()) -> Summary | None:
    """A column for each setting, and one for the mean over them all if some arms ran in all."""
    if not (single := [ranking for ranking in board.rankings if not ranking.is_overall]):
        return None
    overall = [ranking for ranking in board.rankings[:1] if len(ranking.settings) == len(single) > 1]
    lead = (overall or single)[0]
    columns = {}
    for ranking in [*single, *overall]:
        heading = ("Mean" if ranking.is_overall else ranking.title, ranking.metric_name)
        columns[heading] = {one.name: _cell(ranking, one) for one in ranking.standings}
    if has_ranks := lead.is_ranked and bool(overall or len(single) == 1):
        columns["Rank", ""] = {one.name: Cell(one.rank_text) for one in lead.standings}
    names = dict.fromkeys([*order, *(one.name for r in [lead, *single] for one in r.standings)])
    seeds = span(one.seeds for ranking in single for one in ranking.standings)
    sentences = [f"Seeds: {seeds}.", *_values([board])]
    if meant := dict.fromkeys(one.label for r in single for one in r.standings if one.label != one.name):
        sentences.append(f"A method's bare name means its main arm: {'; '.join(meant)}.")
    if any(ranking.leader for ranking in single):
        sentences.append("Bold marks the highest mean.")
    if any(ranking.is_ranked for ranking in single):
        ranks = ["Rank is the range of an arm's true rank."] * has_ranks
        sentences += ["Underlined values are tied with it.", *ranks, ALLOWANCE]
    return Summary([*names], columns, [*sentences, *_unranked(board)])


def _cell(ranking: Ranking, standing: Standing) -> Cell:
    text = interval(standing.value, ranking.places)
    if not (leader := ranking.leader):
        return Cell(text)
    is_level = standing.competes and rounded(standing.value.mean) == rounded(leader.value.mean)
    return Cell(text, is_best=is_level, is_tied=not is_level and standing.name in leader.tied_with)
