"""The tables that any study may have, and the writing of them all."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from freshper.io import write_text
from freshper.report.claims.verdicts import Assessment
from freshper.report.stored.csv_files import write_csv
from freshper.report.study import REHEARSAL, Setting
from freshper.report.tables.accounts import accounts_table, unequal_episodes_notes
from freshper.report.tables.across import across_table
from freshper.report.tables.async_costs import async_costs_table
from freshper.report.tables.claims import claim_tables
from freshper.report.tables.cut_short import cut_short_table
from freshper.report.tables.evaluation import evaluation_table
from freshper.report.tables.markup import Table, as_latex, as_markdown
from freshper.report.tables.paper import paper_table
from freshper.report.tables.peaks import peaks_table
from freshper.report.tables.reaching import reaching_table
from freshper.report.tables.results import result_tables

FORMAT = 1
TABLES: dict[str, Callable[[Sequence[Setting]], Table | None]] = {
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


def write_tables(
    settings: Sequence[Setting], assessments: Sequence[Assessment], folder: Path
) -> dict[str, Table]:
    """Write those that have something to show as Markdown, LaTeX and CSV, and return them by name."""
    tables = {
        "peaks": peaks_table(settings),
        **result_tables(settings),
        **{name: table_of(settings) for name, table_of in TABLES.items()},
        **claim_tables(assessments),
    }
    unequal = unequal_episodes_notes(settings)
    for name in AT_EQUAL_ITERATIONS:
        if table := tables[name]:
            tables[name] = replace(table, notes=[*unequal, *table.notes])
    if settings[0].is_rehearsal:
        tables = {name: table and _as_rehearsal(table) for name, table in tables.items()}
    for name, table in tables.items():
        markdown, latex, csv = (folder / f"{name}.{suffix}" for suffix in ("md", "tex", "csv"))
        if table:
            write_text(markdown, as_markdown(table))
            write_text(latex, as_latex(table))
            write_csv(csv, [{"format": FORMAT} | record for record in table.records])
        else:
            for path in (markdown, latex, csv):
                path.unlink(missing_ok=True)
    return {name: table for name, table in tables.items() if table}


def _as_rehearsal(table: Table) -> Table:
    return replace(
        table,
        caption=f"{table.caption} (rehearsal, no verdict)",
        notes=[REHEARSAL, *table.notes],
        records=[record | {"rehearsal": True} for record in table.records],
    )
