"""From the files that runs wrote to tables and figures. It knows those files, not the trainer."""

from pathlib import Path

from freshper.errors import choose
from freshper.io import locked
from freshper.report.claims.catalogue import CLAIMS
from freshper.report.effort import EFFORTS, effort_for
from freshper.report.figures.catalogue import write_figures
from freshper.report.figures.layout import save_caption
from freshper.report.leaderboard.differences import Difference, differences, find_pairs
from freshper.report.leaderboard.entrants import every_arm
from freshper.report.leaderboard.rankings import leaderboards
from freshper.report.page.writing import write_page
from freshper.report.tables.catalogue import study_tables, write_tables
from freshper.report.tables.markup import as_text
from freshper.results.collection import collect
from freshper.results.loading import load_study

__all__ = ["collect", "compare", "draw"]


def draw(study_folder: Path, figures_folder: Path, against: str = "iterations") -> str:
    """Write a study's tables, figures and `report.html`, and return its main table as text.

    It reads only the files that `collect` wrote into `study_folder`, so the runs need not be there. Tables
    and the page go to `study_folder`, and figures to `figures_folder`. Learning curves are drawn `against`
    iterations, episodes, updates, tokens, compute, total_compute or seconds. Damaged files, and runs that
    cannot be compared, raise `UserError`.

    Example:
        print(draw(Path("results/quick"), Path("paper_figures/quick"), against="episodes"))
    """
    with locked(study_folder):
        return _draw(study_folder, figures_folder, choose("axis", against, EFFORTS))


def _draw(study_folder: Path, figures_folder: Path, against: str) -> str:
    settings = load_study(study_folder)
    axis = effort_for(settings, against)
    assessments = [claim.assess(settings) for claim in CLAIMS]
    boards = leaderboards(every_arm(settings))
    planned = study_tables(settings, boards, assessments)
    pages = write_figures(settings, boards, figures_folder, EFFORTS[axis])
    figures = [(png, page.title, page.caption) for png, page in pages.items()]
    if settings[0].is_tuned:
        from freshper.report.tuning import tuning_report  # it loads the configs, which nothing else needs

        tuning = tuning_report(study_folder, figures_folder)
        planned |= tuning.tables
        figures += tuning.figures
        for picture in tuning.figures:
            save_caption(*picture)
    tables = write_tables(planned, study_folder / "tables", is_rehearsal=settings[0].is_rehearsal)
    write_page(page_file(study_folder, against), settings, assessments, tables, figures, boards, axis)
    return as_text(tables["main"])


def compare(study_folder: Path, arm: str, other: str, equal: str = "episodes") -> list[Difference]:
    """One arm minus another, paired by seed: in each setting and, last, in the mean over several.

    An arm is a method, with any values that set it apart, as in `"freshper tau=10"`. Both are read where
    they have spent `equal` episodes, or any other axis of `draw`. Each result is a named tuple of `setting`,
    `metric`, `arm`, `other`, `seeds`, `mean`, and the ends `low` and `high` of its 95% interval, which are
    None below three seeds. It reads the files that `collect` wrote. An unknown arm raises `UserError`.

    Example:
        overall = compare(Path("results/published/mini"), "freshper", "epochs")[-1]
        print(overall.mean, overall.low, overall.high)
    """
    with locked(Path(study_folder)):
        settings = load_study(Path(study_folder))
    return differences(find_pairs(settings, arm, other), effort_for(settings, equal, "budget"))


def page_file(study_folder: Path, against: str) -> Path:
    return study_folder / ("report.html" if against == "iterations" else f"report_against_{against}.html")
