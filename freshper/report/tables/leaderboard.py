"""The leaderboard at each budget, in full and as one grid for a paper, and the values that tuning chose."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import pandas as pd

from freshper.analysis.leaderboard import Leaderboard, Ranking
from freshper.analysis.statistics import ERROR_RATE, SEEDS_FOR_INTERVAL
from freshper.analysis.study import Arm
from freshper.report.tables.cells import (
    ABSENT,
    Block,
    form_for,
    intervals,
    listed,
    number,
    numbers,
    span,
    table_of,
)
from freshper.report.tables.markup import Cell, Summary, Table
from freshper.report.tables.notes import NO_INTERVALS
from freshper.results.loading import trials_frame
from freshper.results.looks import method_order
from freshper.tuning.records import SearchRecord, gather, unequal_starts
from freshper.tuning.tune import ALWAYS_TUNED

RANK = "Rank is the range of an arm's true rank."
ALLOWANCE = (
    "Ties allow for every pair in a ranking, so that it separates any truly equal arms at most "
    f"{ERROR_RATE:.0%} of the time. A tie does not show that two arms are equal."
)


def leaderboard_tables(
    boards: Sequence[Leaderboard], warnings: list[str], order: Sequence[str] = ()
) -> dict[str, Table | None]:
    """Return the table at each budget by name. With an `order` of names, rows follow that."""
    tables: dict[str, Table | None] = {"leaderboard": None, "leaderboard_compute": None}
    for name, board in zip(list(tables), boards, strict=False):
        blocks = []
        for ranking in board.rankings:
            frame = ranking.in_order(order)
            heading = f"{details(ranking)}. {verdict(ranking)}".strip()
            blocks.append(Block(ranking.title, heading, frame, ranking_cells(ranking, frame)))
        table = table_of(f"Leaderboard {board.title}", blocks, [*warnings, *leaderboard_notes([board])])
        tables[name] = replace(table, summary=summary(board, [], order)) if table else None
    return tables


def ranking_cells(ranking: Ranking, frame: pd.DataFrame) -> dict[str, list[str]]:
    """Return the columns that people read, for some rows of a ranking's table."""
    ranks = zip(numbers(frame.best_rank, ".0f"), numbers(frame.worst_rank, ".0f"), strict=True)
    return {
        "Method": list(frame.label),
        "Seeds": [_seeds(ranking.arms[name]) for name in frame.index],
        "Value": intervals(frame, "value", form_for(ranking.table.value)),
        "Rank": [listed(ends, "–") for ends in ranks],
        "Ties": [letters or ABSENT for letters in frame.ties],
    }


def _seeds(arms: list[Arm]) -> str:
    fewest = min(len(arm.seeds) for arm in arms)
    planned = [len(arm.runs) for arm in arms if arm.lacks_seeds]
    return f"{fewest}/{max(planned)}" if planned else str(fewest)


def details(ranking: Ranking) -> str:
    if ranking.is_overall:
        return f"{ranking.metric_name} on {'; '.join(setting.full_title for setting in ranking.settings)}"
    unit = "episodes" if ranking.cost.name == "episodes" else f"of {ranking.cost.name.replace('_', ' ')}"
    return f"{ranking.metric_name} after {ranking.budgets[0]:,.0f} {unit}"


def verdict(ranking: Ranking) -> str:
    leader, others = ranking.leader, ranking.table.tied_with_leader.sum()
    if leader is None or not ranking.is_ranked:
        return ""
    if others:
        return f"No winner: {leader.label} has the highest mean, but is tied with {others} more."
    return f"{leader.label} wins."


def leaderboard_notes(boards: Sequence[Leaderboard]) -> Iterator[str]:
    if any(ranking.is_ranked for board in boards for ranking in board.rankings):
        yield f"{RANK} Arms that share a letter are tied. {ALLOWANCE}"
    yield from _how_values_are_read(boards)
    yield from _who_is_unranked(boards[0])


def _how_values_are_read(boards: Sequence[Leaderboard]) -> Iterator[str]:
    rankings = [ranking for board in boards for ranking in board.rankings if not ranking.is_overall]
    if any(ranking.table.value_ci95.notna().any() for ranking in rankings):
        yield "Values are means over seeds, ± the 95% t-interval of that mean alone."
    else:
        yield NO_INTERVALS
    if any(one.cost.spent(arm).max() > one.budgets[0] for one in rankings for [arm] in one.arms.values()):
        yield (
            "The budget is the least that any run of the setting spent. A run that went further is read "
            "between two of its evaluations, before its learning rate has finished its schedule."
        )
        if any(ranking.settings[0].ends_on_other_problems() for ranking in rankings):
            yield "The last evaluation is on other problems than the earlier ones, which such a run uses."
    yield from (board.cost.caption for board in boards if board.cost.caption)


def _who_is_unranked(board: Leaderboard) -> Iterator[str]:
    arms, second_searches, other_temperatures = [], [], []
    for ranking in board.rankings:
        for name, label, competes in zip(
            ranking.table.index, ranking.table.label, ranking.table.competes, strict=True
        ):
            arms += ranking.arms[name]
            if arms[-1].is_second_search:
                second_searches.append(label)
            elif not competes:
                other_temperatures.append(label)
    if any(len(arm.seeds) < SEEDS_FOR_INTERVAL for arm in arms):
        yield f"An arm needs {SEEDS_FOR_INTERVAL} seeds to be ranked."
    if second_searches:
        yield f"Not ranked, since they had more trials of tuning than the others: {listed(second_searches)}."
    if other_temperatures:
        yield f"Not ranked, since they were evaluated at another temperature: {listed(other_temperatures)}."
    if any(arm.lacks_seeds for arm in arms):
        yield "Unfinished runs are left out, which flatters an arm whose worst runs failed."


def summary(board: Leaderboard, first_notes: list[str], order: Sequence[str] = ()) -> Summary | None:
    """Return a column for each setting, and one for the mean over them all if some arms ran in all."""
    single = [ranking for ranking in board.rankings if not ranking.is_overall]
    if not single:
        return None
    overall = [ranking for ranking in board.rankings[:1] if len(ranking.settings) == len(single) > 1]
    columns = {(ranking.title, ranking.metric_name): _marked_values(ranking) for ranking in single}
    columns |= {("Mean", ranking.metric_name): _marked_values(ranking) for ranking in overall}
    lead = (overall or single)[0]
    has_ranks = lead.is_ranked and len(lead.settings) == len(single)
    if has_ranks:
        ranks = ranking_cells(lead, lead.table)["Rank"]
        columns["Rank", ""] = {name: Cell(rank) for name, rank in zip(lead.table.index, ranks, strict=True)}

    rows = pd.concat([ranking.table[["label", "seeds"]] for ranking in single])
    remarks = [*first_notes, f"Seeds: {span(rows.seeds)}.", *_how_values_are_read([board])]
    meant = listed(rows.label[rows.label != rows.index], "; ")
    if meant:
        remarks.append(f"A method's bare name means its main arm: {meant}.")
    if any(ranking.leader is not None for ranking in single):
        remarks.append("Bold marks the highest mean.")
    if any(ranking.is_ranked for ranking in single):
        remarks += ["Underlined values are tied with it.", f"{RANK} {ALLOWANCE}" if has_ranks else ALLOWANCE]
    names = list(dict.fromkeys([*order, *lead.table.index, *rows.index]))
    return Summary(names, columns, [*remarks, *_who_is_unranked(board)])


def _marked_values(ranking: Ranking) -> dict[str, Cell]:
    table, leader = ranking.table, ranking.leader
    highest = None if leader is None else round(leader.value, 8)
    is_best = table.competes & (table.value.round(8) == highest)
    cells = map(Cell, ranking_cells(ranking, table)["Value"], is_best, table.tied_with_leader)
    return dict(zip(table.index, cells, strict=True))


def searches_by_setting(study_folder: Path) -> list[list[SearchRecord]]:
    searches = sorted(
        gather(study_folder), key=lambda one: (one.env, method_order(one.method), len(one.trials))
    )
    return [list(own) for _, own in groupby(searches, key=lambda search: search.env)]


def search_title(search: SearchRecord) -> str:
    return f"{search.title}, {len(search.trials)} trials" if search.is_larger else search.title


def tuning_table(study_folder: Path) -> Table | None:
    """Return the values that each search chose. The CSV file has a row for every run of every trial."""
    remarks = [
        "Each arm runs with the values of its trial that ended highest on the validation split. "
        "A winner's validation figure flatters it, so compare arms on the test split."
    ]
    settings = searches_by_setting(study_folder)
    if any(search.edges for searches in settings for search in searches):
        remarks.append("* At an edge of the values tried, so a value beyond them might do better.")

    blocks = []
    for searches in settings:
        chosen = [_chosen_values(search) for search in searches]
        cells = {
            "Arm": map(search_title, searches),
            "Trials": map(_trials, searches),
            "Validation": [number(one.best.score, ".3f") if one.winner else "unfinished" for one in searches],
            **{key: [values.pop(key, ABSENT) for values in chosen] for key in ALWAYS_TUNED},
            "Other keys": [" ".join(f"{key}={value}" for key, value in values.items()) for values in chosen],
        }
        first = searches[0]
        seeds = f"{'seeds' if len(first.seeds) > 1 else 'seed'} {', '.join(map(str, first.seeds))}"
        heading = f"validation {first.metric} after {first.iterations} iterations, on {seeds}"
        blocks.append(Block(first.setting_title, heading, trials_frame(searches), cells))
        remarks += [f"{first.setting_title}: {note}" for note in unequal_starts(searches)]
    return table_of("The values that tuning chose", blocks, remarks)


def _trials(search: SearchRecord) -> str:
    diverged = sum(trial.score is None for trial in search.trials) if search.winner else 0
    return f"{len(search.trials)} ({diverged} diverged)" if diverged else str(len(search.trials))


def _chosen_values(search: SearchRecord) -> dict[str, str]:
    values = search.best.values if search.winner else {}
    return {key: f"{_short(text)}*" if key in search.edges else _short(text) for key, text in values.items()}


def _short(text: str) -> str:
    """Return 0.0005 as 5e-4, 20.0 as 20, and any text that is no number as it is."""
    if not re.fullmatch(r"-?(\d+\.?\d*(e[-+]\d+)?|Infinity)", text):
        return text
    if 0 < abs(float(text)) < 0.01:
        return re.sub(r"\.?0*e-0?", "e-", f"{float(text):e}")
    return f"{float(text):.7g}".replace("inf", "∞")
