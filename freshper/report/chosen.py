"""Tables and figures for a paper, of the arms that the user chose, under their names and in their order."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from freshper.errors import UserError
from freshper.report.effort import EFFORTS, effort_for
from freshper.report.figures.catalogue import write_pages
from freshper.report.figures.leaderboard import chosen_curves_page, leaderboard_page
from freshper.report.leaderboard.entrants import chosen_arms, every_arm, renamed
from freshper.report.leaderboard.rankings import leaderboards
from freshper.report.tables.catalogue import write_tables
from freshper.report.tables.leaderboard import leaderboard_tables
from freshper.report.tables.markup import as_text
from freshper.report.tables.warned import warning_notes
from freshper.results.loading import load_study


def draw_chosen(study_folder: Path, folder: Path, choices: Sequence[str], against: str) -> str:
    """Write only into `folder`, and return the leaderboard as text."""
    settings = load_study(study_folder)
    axis = EFFORTS[effort_for(settings, against)]
    chosen = chosen_arms(settings, choices)
    lineups = renamed(settings, chosen)
    if not (boards := leaderboards(lineups)):
        raise UserError(
            "choose two or more arms that ran in one setting, as in --arm on_policy --arm freshper."
        )
    tables = leaderboard_tables(boards, [*chosen])
    names = {entrant.name for lineup in every_arm(settings) for entrant in lineup.entrants}
    if len(chosen) < len(names):  # a reader must know that there were others
        note = f"These are {len(chosen)} of the study's {len(names)} arms, ranked among themselves."
        tables = {name: table and table.noting(note) for name, table in tables.items()}
    warnings = warning_notes((lineup.setting, one.arm) for lineup in lineups for one in lineup.entrants)
    tables = {name: one and replace(one, notes=[*warnings, *one.notes]) for name, one in tables.items()}
    pages = {
        "ranks": leaderboard_page(boards, [*chosen]),
        "curves": replace(chosen_curves_page(lineups, axis), title="Learning curves"),
    }
    write_pages(pages, folder)
    return as_text(write_tables(tables, folder, is_rehearsal=settings[0].is_rehearsal)["leaderboard"])
