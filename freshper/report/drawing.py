"""What each kind of report consists of: a whole study's, that of chosen arms, and that of two studies."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from freshper.analysis.claims import CLAIMS
from freshper.analysis.differences import predict
from freshper.analysis.leaderboard import Leaderboard, chosen_arms, every_arm, leaderboards
from freshper.analysis.measures import COSTS, cost_named
from freshper.analysis.study import LoadedStudy
from freshper.analysis.verdicts import Assessment
from freshper.errors import UserError, choose
from freshper.io import write_text
from freshper.report import page_file
from freshper.report.figures import curves, intervals, maps
from freshper.report.figures.plot import Plots, write_plots
from freshper.report.page.writing import write_page
from freshper.report.tables import comparisons, latex, leaderboard, notes, results, spending
from freshper.report.tables.markup import Table, as_markdown, as_text
from freshper.results.csv_files import write_csv

TABLE_FORMAT = 1


def study_tables(
    study: LoadedStudy, boards: list[Leaderboard], assessments: Sequence[Assessment]
) -> dict[str, Table | None]:
    """Return every table that a study may have, by the name of its files. None has nothing to show."""
    unequal, warnings = notes.unequal_episodes(study), notes.warnings(study.arms)

    def at_equal_iterations(table: Table | None) -> Table | None:
        return table.noting(*unequal) if table else None

    return {
        **leaderboard.leaderboard_tables(boards, warnings),
        "peaks": at_equal_iterations(results.peaks_table(study)),
        "main": at_equal_iterations(results.main_table(study, warnings)),
        "tau": at_equal_iterations(results.tau_table(study)),
        "importance_weights": at_equal_iterations(results.importance_weights_table(study)),
        "sweep": at_equal_iterations(results.sweep_table(study)),
        "decomposition": comparisons.decomposition_table(study),
        "decay": comparisons.decay_table(study),
        "evaluation": at_equal_iterations(results.evaluation_table(study)),
        "across": at_equal_iterations(comparisons.across_table(study)),
        "reaching": spending.reaching_table(study),
        "accounts": spending.accounts_table(study),
        "async": spending.async_table(study),
        "paper": results.paper_table(study),
        "cut_short": spending.cut_short_table(study),
        "claims": comparisons.claims_table(assessments),
        "claims_by_setting": comparisons.claims_by_setting_table(assessments),
        "tuning": leaderboard.tuning_table(study.folder),
    }


def draw_study(study_folder: Path, figures_folder: Path, against: str) -> str:
    """Write a study's whole report, and return its main table as text."""
    study = LoadedStudy(study_folder)
    axis = cost_named(study, against)
    axis.require(study.arms)
    boards = leaderboards(study, every_arm(study))
    assessments = [claim.assess(study) for claim in CLAIMS]

    def plots() -> Plots:
        yield from intervals.ranks(boards)
        yield from curves.learning_curves(study, axis)
        yield from maps.heat_maps(study)
        yield from intervals.gains(study)
        yield from curves.staleness(study)
        yield from maps.decay(study)
        yield from intervals.trials(study)

    figures = write_plots(plots(), figures_folder)
    tables = write_tables(
        study_tables(study, boards, assessments), study_folder / "tables", study.is_rehearsal
    )
    page = page_file(study_folder, choose("axis", against, COSTS))
    write_page(page, study, assessments, boards, tables, figures, axis)
    return as_text(tables["main"])


def draw_chosen(study_folder: Path, folder: Path, choices: Sequence[str], against: str) -> str:
    """Write the leaderboards and curves of the arms that a user chose, and return the first as text."""
    study = LoadedStudy(study_folder)
    axis = cost_named(study, against)
    chosen = chosen_arms(study, choices)
    arms = [arm for by_setting in chosen.values() for arm in by_setting.values()]
    axis.require(arms)
    boards = leaderboards(study, chosen)
    if not boards:
        raise UserError(
            "choose two or more arms that ran in one setting, as in --arm on_policy --arm freshper."
        )

    tables = leaderboard.leaderboard_tables(boards, notes.warnings(arms), order=list(chosen))
    count = len(every_arm(study))
    if len(chosen) < count:  # a reader must know that there were others
        note = f"These are {len(chosen)} of the study's {count} arms, ranked among themselves."
        tables = {name: table.noting(note) if table else None for name, table in tables.items()}

    def plots() -> Plots:
        yield from intervals.ranks(boards, order=list(chosen))
        yield from curves.chosen_curves(study, arms, axis)

    write_plots(plots(), folder)
    return as_text(write_tables(tables, folder, study.is_rehearsal)["leaderboard"])


def draw_beside(study_folder: Path, other_folder: Path, folder: Path) -> str:
    """Write how another study's gains predict this one's, and return the table as text."""
    predictor, outcome = LoadedStudy(other_folder), LoadedStudy(study_folder)
    prediction = predict(predictor, outcome)
    write_plots(intervals.prediction(prediction), folder)
    tables = {"gains": comparisons.prediction_table(prediction)}
    return as_text(write_tables(tables, folder, predictor.is_rehearsal or outcome.is_rehearsal)["gains"])


def write_tables(tables: Mapping[str, Table | None], folder: Path, is_rehearsal: bool) -> dict[str, Table]:
    """Write the tables that have something to show as Markdown, CSV and LaTeX, and return them by name."""
    written = {}
    for name, table in tables.items():
        if (folder / f"{name}.md").exists():  # without it, a paper.tex, say, is the user's own
            for ending in (".csv", ".tex", "_long.tex", ".md"):
                (folder / f"{name}{ending}").unlink(missing_ok=True)
        if not table:
            continue
        if is_rehearsal:
            records = [record | {"rehearsal": True} for record in table.records]
            caption = f"{table.caption} (rehearsal, no verdict)"
            table = replace(table.noting(notes.REHEARSAL), caption=caption, records=records)

        write_text(folder / f"{name}.md", as_markdown(table))
        write_csv(folder / f"{name}.csv", [{"format": TABLE_FORMAT} | record for record in table.records])
        if table.summary:
            write_text(folder / f"{name}.tex", latex.page_table(table.caption, table.summary, name))
        long_name = f"{name}_long" if table.summary else name
        write_text(folder / f"{long_name}.tex", latex.long_table(table, long_name))
        written[name] = table
    return written
