"""From a source to its problems, in the source's order."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from freshper.envs import checks
from freshper.envs.data import folders, templates
from freshper.envs.data.answers import ANSWERS, answers_in, ground_truth_in
from freshper.envs.data.hub import fetch_splits
from freshper.envs.data.layout import Layout
from freshper.envs.data.pictures import IMAGE, picture_in
from freshper.envs.data.problem import Problem
from freshper.envs.data.prompts import prompt_in
from freshper.envs.data.row import Column, Row, is_blank
from freshper.envs.data.sources import Files, Generated, Hub, Source
from freshper.envs.data.tables import rows
from freshper.envs.data.totals import totals_among
from freshper.errors import UserError
from freshper.plugins import imported

T = TypeVar("T")
logger = logging.getLogger(__name__)


class SourceSplits(NamedTuple):
    train: list[Problem]
    test: list[Problem]
    """Empty if the source has no test split."""


def read(source: Source, layout: Layout) -> SourceSplits:
    match source:
        case Generated():
            return SourceSplits(_generated_problems(source, layout), [])
        case Hub():
            return _hub_parts(source, layout)
        case Files():
            train, test = folders.files(source.train), folders.files(source.test)
        case _:
            train, test = folders.split_files(source)
    return SourceSplits(_problems(train, layout), _problems(test, layout))


def generate(source: Generated, kind: type[T], check: Callable[[T], T]) -> list[T]:
    generator = imported(source.generator)
    items = generator() if callable(generator) else None
    if not (isinstance(items, list) and items and all(isinstance(item, kind) for item in items)):
        raise UserError(f"'{source.generator}' should be a function that returns a list of {kind.__name__}s.")
    who = f"{source.generator}, {kind.__name__.lower()}"
    return [checks.checked(f"{who} {number}", item, check) for number, item in enumerate(items, 1)]


def _generated_problems(source: Generated, layout: Layout) -> list[Problem]:
    problems = generate(source, Problem, partial(_whole_problem, pictures=layout.pictures))
    if not (layout.template or layout.reward_takes):
        return problems
    laid_out = []
    for problem in problems:
        row = Row(source.generator, [("question", problem.question), ("answer", problem.answers[0])])
        asked = prompt_in(row, layout)
        kept = {"row": dict(row.cells), "ground_truth": problem.answers[0]} if layout.reward_takes else {}
        laid_out.append(replace(problem, question=asked.question, bare=asked.bare, **kept))  # type: ignore[arg-type]
    return laid_out


def _whole_problem(problem: Problem, pictures: bool) -> Problem:
    checks.text(problem.question, "its question")
    answers = problem.answers
    if not (isinstance(answers, tuple | list) and answers and all(isinstance(one, str) for one in answers)):
        raise checks.Unfit("give its answers as a tuple of strings.")
    if pictures and not callable(problem.image):
        raise checks.Unfit("give it an image, as a function that draws it, or set pictures: false.")
    return problem


def _hub_parts(source: Hub, layout: Layout) -> SourceSplits:
    files = fetch_splits(source)

    def problems(split: str) -> list[Problem]:
        return _problems([files[split]], layout, f"{source.hub} ({split})", editable=False)

    if len(files) == 1:
        return SourceSplits(problems(*files), [])
    if "train" not in files:
        raise UserError(f"{source.hub} has no train split, only {', '.join(files)}. Give its files instead.")
    return SourceSplits(problems("train"), problems("test") if "test" in files else [])


def _problems(
    tables: Sequence[Path], layout: Layout, name: str | None = None, editable: bool = True
) -> list[Problem]:
    """A bad row is an error where the user can mend it, and is otherwise left out."""
    problems, faults = [], []
    doubts: dict[str, list[str]] = {}  # the places of each
    for table in tables:
        for row in rows(table, _required(layout), name):
            try:
                problems.append(_problem_in(row, table.parent, layout))
            except UserError as fault:
                if editable:
                    raise
                faults.append(str(fault))
            for doubt in row.doubts:
                doubts.setdefault(doubt, []).append(row.place)
    if faults:
        count = f"{len(faults):,} of {len(faults) + len(problems):,} rows cannot be used"
        if len(faults) > len(problems):  # then the source is not what it was taken for
            raise UserError(f"{name}: {count}. The first is {faults[0]}")
        logger.warning("Warning: %s: %s, and are left out. The first is %s", name, count, faults[0])
    for total in totals_among(problems) if problems and editable else []:
        doubt = f"'{total.bare or total.question}' looks like a row of totals, but is read as a problem."
        doubts.setdefault(f"{doubt} If it is none, delete the row.", []).append(total.place)
    for doubt, places in doubts.items():
        more = f" and {len(places) - 1:,} more" if len(places) > 1 else ""
        logger.warning("Warning: %s%s: %s", places[0], more, doubt)
    return problems


def _required(layout: Layout) -> list[Column]:
    """The columns by which a header is known."""
    asked = templates.fields(layout.template or "")
    question = tuple(dict.fromkeys([*layout.question, *asked]))
    answer = (layout.columns.answer,) if layout.columns.answer else ANSWERS
    return [question] if layout.reward_takes == "row" else [question, answer]


def _problem_in(row: Row, folder: Path, layout: Layout) -> Problem:
    problem = replace(prompt_in(row, layout), place=row.place)
    if layout.reward_takes:
        truth = ground_truth_in(row, layout.columns.answer, needed=layout.reward_takes == "ground_truth")
        answers = (str(truth),) if isinstance(truth, str | int | float) else ()
        problem = replace(problem, answers=answers, ground_truth=truth, row=row.whole())
    else:
        problem = replace(problem, answers=answers_in(row, layout.columns.answer))
    image = (layout.columns.image,) if layout.columns.image else IMAGE
    if layout.pictures:
        picture = picture_in(row, folder, image)
        return replace(problem, image=picture, key=picture.digest)
    if (cell := row.find(image)) and not is_blank(cell[1]):
        row.doubt("the row's image is not shown. To show it, use a setting with pictures: true.")
    return problem
