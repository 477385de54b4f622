"""The tables that any study may have, and the writing of them all."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from freshper.io import write_text
from freshper.report.claims.verdicts import Assessment
from freshper.report.leaderboard.rankings import Board
from freshper.report.study import REHEARSAL, Setting
from freshper.report.tables.accounts import accounts_table, unequal_episodes_notes
from freshper.report.tables.across import across_table
from freshper.report.tables.async_costs import async_costs_table
from freshper.report.tables.claims import claim_tables
from freshper.report.tables.cut_short import cut_short_table
from freshper.report.tables.decay import decay_table
from freshper.report.tables.differences import decomposition_table
from freshper.report.tables.evaluation import evaluation_table
from freshper.report.tables.latex import long_table, page_table
from freshper.report.tables.leaderboard import leaderboard_tables
from freshper.report.tables.markup import Table, as_markdown
from freshper.report.tables.paper import paper_table
from freshper.report.tables.peaks import peaks_table
from freshper.report.tables.reaching import reaching_table
from freshper.report.tables.results import result_tables
from freshper.report.tables.warned import study_warnings
from freshper.results.csv_files import write_csv

FORMAT = 1
TABLES: dict[str, Callable[[Sequence[Setting]], Table | None]] = {
    "decomposition": decomposition_table,
    "decay": decay_table,
    "evaluation": evaluation_table,
    "across": across_table,
    "reaching": reaching_table,
    "accounts": accounts_table,
    "async": async_costs_table,
    "paper": paper_table,
    "cut_short": cut_short_table,
}
"""Those after the main results, by the name of their files. Each gives None if it has nothing to show."""
AT_EQUAL_ITERATIONS = ("peaks", "main", "tau", "importance_weights", "sweep", "evaluation", "across")
WITH_WARNINGS = ("main", "leaderboard", "leaderboard_compute")


def study_tables(
    settings: Sequence[Setting], boards: Sequence[Board], assessments: Sequence[Assessment]
) -> dict[str, Table | None]:
    tables = {
        **leaderboard_tables(boards),
        "peaks": peaks_table(settings),
        **result_tables(settings),
        **{name: table_of(settings) for name, table_of in TABLES.items()},
        **claim_tables(assessments),
    }
    unequal = unequal_episodes_notes(settings)
    tables |= {name: table.noting(*unequal) for name in AT_EQUAL_ITERATIONS if (table := tables[name])}
    warnings = study_warnings(settings)
    for name in WITH_WARNINGS:
        if table := tables[name]:
            tables[name] = replace(table, notes=[*warnings, *table.notes])
    return tables


def write_tables(tables: Mapping[str, Table | None], folder: Path, *, is_rehearsal: bool) -> dict[str, Table]:
    """Write those that have something to show as Markdown, LaTeX and CSV, and return them by name."""
    shown = {name: _as_rehearsal(one) if is_rehearsal else one for name, one in tables.items() if one}
    for name in tables:
        if (folder / f"{name}.md").exists():  # or a paper.tex, say, is the user's own
            for ending in (".csv", ".tex", "_long.tex", ".md"):
                (folder / f"{name}{ending}").unlink(missing_ok=True)
    for name, table in shown.items():
        write_text(folder / f"{name}.md", as_markdown(table))
        write_csv(folder / f"{name}.csv", [{"format": FORMAT} | record for record in table.records])
        if table.summary:
            write_text(folder / f"{name}.tex", page_table(table.caption, table.summary, name))
        long_name = f"{name}_long" if table.summary else name
        write_text(folder / f"{long_name}.tex", long_table(table, long_name))
    return shown


def _as_rehearsal(table: Table) -> Table:
    return replace(
        table.noting(REHEARSAL),
        caption=f"{table.caption} (rehearsal, no verdict)",
        records=[record | {"rehearsal": True} for record in table.records],
    )
