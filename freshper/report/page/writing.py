"""Fills the page's template. It escapes every value, fetches nothing, and runs only its own script."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from importlib import resources

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from freshper.analysis.leaderboard import Leaderboard
from freshper.analysis.measures import COSTS, Cost
from freshper.analysis.paper import DIFFERENCE_IN_SCALE
from freshper.analysis.statistics import band
from freshper.analysis.study import LoadedStudy, Setting
from freshper.report.tables import cells, notes
from freshper.results.origins import conditions
from freshper.results.rows import Row

SHOWN_AT_FIRST = 4  # the highest arms' curves, beside the baseline's


def page_html(study: LoadedStudy, boards: Sequence[Leaderboard], axis: Cost, **parts: object) -> str:
    """Return the page. `parts` are the `assessments`, `tables` and `figures`, which the template lays out."""
    loader = PackageLoader(__package__, ".")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    templates.globals.update(cells=cells, notes=notes, difference_in_scale=DIFFERENCE_IN_SCALE)
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    script = resources.files(__package__).joinpath("report.js").read_text(encoding="utf-8")
    episodes = {setting: _episodes(setting) for setting in study.settings}
    return templates.get_template("report.html").render(
        parts,
        study=study,
        conditions=conditions(study.folder),
        curve_data=_curve_data(boards, axis) if boards else None,
        script=script,
        script_digest=hashlib.sha256(script.encode()).digest(),
        episodes={setting: problems for setting, problems in episodes.items() if problems},
    )


def _curve_data(boards: Sequence[Leaderboard], axis: Cost) -> dict[str, object]:
    """Return what `report.js` draws: a chart for each setting, and each ranking's arms and charts."""
    names = dict.fromkeys([axis.name, "iterations", *(board[0].cost.name for board in boards)])
    costs = [COSTS[name] for name in names]
    settings = [one.settings[0] for one in boards[0] if not one.is_overall]
    charts, views = [], []
    dashes: dict[str, dict[str, int]] = defaultdict(dict)  # they tell apart arms that share a colour
    for ranking in boards[0]:
        arms, curves = [], []
        for place, (name, label) in enumerate(ranking.table.label.items()):
            arm = ranking.arms[name][0]
            dash = dashes[arm.method].setdefault(name, len(dashes[arm.method]))
            shown = place < SHOWN_AT_FIRST or (arm.is_baseline and name == arm.title)
            look = {"colour": arm.style.colour, "dash": dash}
            arms.append({"name": name, "label": label, "shown": shown} | look)
            values = arm.values(ranking.metric)
            mean, low, high = np.round([values.mean(axis=0), *band(values, ranking.metric)], 4).tolist()
            spent = [cost.spent(arm).mean(axis=0).round(1).tolist() for cost in costs]
            curves.append({"name": name, "x": spent, "mean": mean, "low": low, "high": high})
        views.append({"charts": list(map(settings.index, ranking.settings)), "arms": arms})
        if not ranking.is_overall:
            charts.append({"title": ranking.title, "label": ranking.metric_name, "curves": curves})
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
            shown.append(sample | {"title": f"After {arms[sample['arm']].full_title}"})
        elif not shown:
            shown.append(sample | {"title": "Before training"})
    return list(problems.values())
