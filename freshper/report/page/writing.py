"""Fills the template. It escapes every value, and the page fetches nothing and runs only its own script."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from freshper.io import write_text
from freshper.report.claims.paper import DIFFERENCE_IN_SCALE
from freshper.report.claims.verdicts import Assessment
from freshper.report.leaderboard.rankings import Board
from freshper.report.numbers import counted, number
from freshper.report.page.leaderboard import curve_data, views
from freshper.report.study import REHEARSAL, Setting
from freshper.report.tables import claims
from freshper.report.tables.leaderboard import notes
from freshper.report.tables.markup import Table
from freshper.report.tables.warned import study_warnings
from freshper.results.records import Sample, SampleTurn

SCREEN_PIXELS_PER_DOT = 0.7


class EmbeddedFigure(NamedTuple):
    title: str
    description: str
    width: int
    png: str


def write_page(
    path: Path,
    settings: Sequence[Setting],
    assessments: Sequence[Assessment],
    tables: Mapping[str, Table],
    figures: Iterable[tuple[Path, str, str]],
    boards: Sequence[Board],
    against: str,
) -> None:
    """Each of `figures` is a PNG file with its title and caption."""
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(claims=claims, counted=counted, number=number, with_pictures=_with_pictures)
    script = resources.files(__package__).joinpath("report.js").read_text(encoding="utf-8")
    arms = [arm for setting in settings for arm in setting.arms]
    page = templates.get_template("report.html").render(
        name=path.resolve().parent.name,
        settings=settings,
        scales=dict.fromkeys(setting.spec.scale for setting in settings),
        models=dict.fromkeys(setting.spec.model for setting in settings),
        finished=sum(len(arm.curves) for arm in arms),
        planned=sum(arm.planned_seeds for arm in arms),
        commits=sorted(set().union(*(arm.commits for arm in arms))),
        rehearsal=REHEARSAL * settings[0].is_rehearsal,
        warnings=study_warnings(settings),
        difference_in_scale=DIFFERENCE_IN_SCALE,
        assessments=assessments,
        tally=Counter(one.verdict for one in assessments),
        tables=tables,
        pictures={file.stem: _embedded(file, title, caption) for file, title, caption in figures},
        views=views(boards),
        curve_data=curve_data(boards, against) if boards else None,
        leaderboard_notes=[*notes(boards)] if boards else [],
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        episodes=[(setting, shown) for setting in settings if (shown := _episodes(setting))],
    )
    write_text(path, page)


def _embedded(file: Path, title: str, caption: str) -> EmbeddedFigure:
    with Image.open(file) as image:
        width = round(image.width * SCREEN_PIXELS_PER_DOT)
    return EmbeddedFigure(title, caption, width, base64.b64encode(file.read_bytes()).decode())


def _episodes(setting: Setting) -> list[list[tuple[str, Sample]]]:
    """For each problem, one run before training and every kept run after it."""
    problems: dict[int, list[tuple[str, Sample]]] = {}
    for arm in setting.arms:
        for sample in arm.samples:
            shown = problems.setdefault(sample.number, [])
            if sample.moment == "final":
                shown.append((f"After {arm.full_name}", sample))
            elif not shown:
                shown.append(("Before training", sample))
    return list(problems.values())


def _with_pictures(sample: Sample) -> list[tuple[SampleTurn, list[str]]]:
    """A run does not record which turn showed a picture. Our settings show one a turn, or one at first."""
    prompts = [n for n, turn in enumerate(sample.turns) if turn.speaker == "environment"]
    one_each = len(sample.images) == len(prompts)
    pictures = {n: [sample.images[k]] for k, n in enumerate(prompts)} if one_each else {0: sample.images}
    return [(turn, pictures.get(n, [])) for n, turn in enumerate(sample.turns)]
