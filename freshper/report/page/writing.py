"""Fills the page's template. It escapes every value, fetches nothing, and runs only its own script."""

import base64
import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from freshper.analysis.leaderboard import Leaderboard, Ranking
from freshper.analysis.measures import COSTS, Cost
from freshper.analysis.paper import DIFFERENCE_IN_SCALE
from freshper.analysis.statistics import band
from freshper.analysis.study import LoadedStudy, Setting
from freshper.analysis.verdicts import Assessment
from freshper.io import write_text
from freshper.report.figures.plot import DrawnFigure
from freshper.report.tables import comparisons, notes
from freshper.report.tables.cells import counted, number
from freshper.report.tables.leaderboard import details, leaderboard_notes, ranking_cells, verdict
from freshper.report.tables.markup import Table
from freshper.results.rows import Row

SCREEN_PIXELS_PER_DOT = 0.875
MOST_NAMED = 3  # settings in the title of a mean over them
SHOWN_AT_FIRST = 4  # the highest arms' curves, beside the baseline's


def write_page(
    path: Path,
    study: LoadedStudy,
    assessments: Sequence[Assessment],
    boards: Sequence[Leaderboard],
    tables: Mapping[str, Table],
    figures: Sequence[DrawnFigure],
    axis: Cost,
) -> None:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(comparisons=comparisons, counted=counted, number=number)
    script = resources.files(__package__).joinpath("report.js").read_text(encoding="utf-8")
    runs = study.results.runs
    finished = runs[runs.state == "complete"]
    episodes = {setting: _episodes(setting) for setting in study.settings}
    page = templates.get_template("report.html").render(
        name=study.name,
        settings=study.settings,
        scales=runs.scale.unique(),
        models=runs.model.unique(),
        finished=len(finished),
        planned=len(runs),
        commits=sorted(finished.commit.dropna().unique()),
        rehearsal=notes.REHEARSAL if study.is_rehearsal else "",
        warnings=notes.warnings(study.arms),
        difference_in_scale=DIFFERENCE_IN_SCALE,
        assessments=assessments,
        tally=Counter(one.verdict for one in assessments),
        tables=tables,
        pictures={figure.png.stem: _embedded(figure) for figure in figures},
        views=[_view(boards, own) for own in zip(*(board.rankings for board in boards), strict=True)],
        curve_data=_curve_data(boards, axis) if boards else None,
        leaderboard_notes=list(leaderboard_notes(boards)) if boards else [],
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        episodes=[(setting, problems) for setting, problems in episodes.items() if problems],
    )
    write_text(path, page)


def _embedded(figure: DrawnFigure) -> dict[str, object]:
    with Image.open(figure.png) as image:
        width = round(image.width * SCREEN_PIXELS_PER_DOT)
    png = base64.b64encode(figure.png.read_bytes()).decode()
    return {"title": figure.title, "description": figure.caption, "width": width, "png": png}


def _view(boards: Sequence[Leaderboard], by_budget: Sequence[Ranking]) -> dict[str, object]:
    """Return one ranking at every budget. A cell is its text and the key that it is sorted by."""
    first = by_budget[0]
    cells = ranking_cells(first, first.table)
    columns: list[Any] = [
        zip(cells["Method"], cells["Method"], strict=True),
        zip(cells["Seeds"], first.table.seeds.tolist(), strict=True),
    ]
    for ranking in by_budget:
        table = ranking.in_order(list(first.table.index))
        cells = ranking_cells(ranking, table)
        places = [
            None if pd.isna(rank) else ranking.table.index.get_loc(name)
            for name, rank in table.best_rank.items()
        ]
        columns += [
            zip(cells["Value"], table.value.round(8).tolist(), strict=True),
            zip(cells["Rank"], places, strict=True),
            zip(cells["Ties"], [letters or None for letters in table.ties], strict=True),
        ]
    titles = [setting.full_title for setting in first.settings]
    budgets = zip(boards, by_budget, strict=True)
    return {
        "title": f"Mean of {'; '.join(titles)}" if 1 < len(titles) <= MOST_NAMED else first.title,
        "headlines": [(board.title.capitalize(), details(one), verdict(one)) for board, one in budgets],
        "rows": list(zip(*columns, strict=True)),
    }


def _curve_data(boards: Sequence[Leaderboard], axis: Cost) -> dict[str, object]:
    """Return what `report.js` draws: a chart for each setting, and each ranking's arms and charts."""

    def rounded(values: np.ndarray, places: int = 4) -> object:
        return (values.round(places) + 0.0).tolist()

    rankings = boards[0].rankings
    single = [ranking for ranking in rankings if not ranking.is_overall]
    names = dict.fromkeys([axis.name, "iterations", *(board.cost.name for board in boards)])
    costs = [COSTS[name] for name in names]
    charts = []
    for ranking in single:
        curves = []
        for name, [arm] in ranking.arms.items():
            values = arm.values(ranking.metric)
            low, high = band(values, ranking.metric)
            spent = [rounded(cost.spent(arm).mean(axis=0), 1) for cost in costs]
            lines = {"mean": rounded(values.mean(axis=0)), "low": rounded(low), "high": rounded(high)}
            curves.append({"name": name, "x": spent} | lines)
        charts.append({"title": ranking.title, "label": ranking.metric_name.capitalize(), "curves": curves})

    views, charted = [], [ranking.settings[0] for ranking in single]
    for ranking in rankings:
        arms = []
        dashes = Counter[str]()  # they tell apart the arms of a method, which share its colour
        for place, (name, label) in enumerate(ranking.table.label.items()):
            arm = ranking.arms[name][0]
            is_shown = place < SHOWN_AT_FIRST or (arm.is_baseline and name == arm.title)
            look = {"colour": arm.style.colour, "dash": dashes[arm.method]}
            arms.append({"name": name, "label": label, "shown": is_shown} | look)
            dashes[arm.method] += 1
        views.append({"charts": [charted.index(setting) for setting in ranking.settings], "arms": arms})
    return {"axes": [cost.label for cost in costs], "charts": charts, "views": views}


def _episodes(setting: Setting) -> list[list[Row]]:
    """Return, for each sampled problem, one run's episode before training and every kept run's after it."""
    arms = {arm.name: arm for arm in setting.finished_arms}
    samples = setting.study.results.samples
    samples = samples[(samples.env == setting.env) & samples.arm.isin(arms)]
    problems: dict[int, list[Row]] = {}
    for sample in sorted(samples.to_dict("records"), key=lambda sample: list(arms).index(sample["arm"])):
        shown = problems.setdefault(sample["number"], [])
        if sample["moment"] == "final":
            shown.append(_with_pictures(sample) | {"title": f"After {arms[sample['arm']].full_title}"})
        elif not shown:
            shown.append(_with_pictures(sample) | {"title": "Before training"})
    return list(problems.values())


def _with_pictures(sample: Row) -> Row:
    """Give each turn its pictures. Runs do not record which: settings show one a turn, or all at first."""
    turns = [turn | {"images": []} for turn in sample["turns"]]
    prompts = [turn for turn in turns if turn["from"] == "environment"]
    if len(prompts) == len(sample["images"]):
        for turn, image in zip(prompts, sample["images"], strict=True):
            turn["images"] = [image]
    elif turns:
        turns[0]["images"] = sample["images"]
    return sample | {"turns": turns}
