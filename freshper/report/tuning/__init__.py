"""What a tuned study's searches tried and chose. Its winners' runs are reported as any others are."""

from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from freshper.report.methods import method_order
from freshper.report.tables.markup import Table
from freshper.report.tuning.figure import CAPTION, save_scores
from freshper.report.tuning.table import choices_table
from freshper.tuning.records import gather


class DrawnFigure(NamedTuple):
    png: Path
    title: str
    caption: str


class TuningReport(NamedTuple):
    tables: dict[str, Table]
    figures: list[DrawnFigure]


def tuning_report(study_folder: Path, figures_folder: Path) -> TuningReport:
    """Write a figure for each setting, and return them with the table. An untuned study has neither."""
    searches = sorted(gather(study_folder), key=lambda s: (s.env, method_order(s.method), len(s.trials)))
    settings = [list(own) for _, own in groupby(searches, key=lambda search: search.env)]
    figures = []
    for own in settings:
        if chosen := [search for search in own if search.winner]:
            png = figures_folder / f"tuning_{Path(own[0].env).name}.png"
            save_scores(chosen, [png.with_suffix(".pdf"), png])
            figures.append(DrawnFigure(png, f"Trials: {own[0].setting_title}", CAPTION))
    return TuningReport({"tuning": choices_table(settings)} if settings else {}, figures)
