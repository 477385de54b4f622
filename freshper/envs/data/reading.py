"""From a source to its problems, in the source's order."""

import logging
from pathlib import Path
from typing import NamedTuple, TypeVar

from freshper.envs.data.answers import ANSWERS, answers_in
from freshper.envs.data.hub import fetch_splits
from freshper.envs.data.pictures import IMAGE, picture_in
from freshper.envs.data.problem import Problem
from freshper.envs.data.row import Row, is_blank
from freshper.envs.data.sources import Files, Generated, Hub, Source
from freshper.envs.data.tables import is_table, rows
from freshper.errors import UserError
from freshper.plugins import imported

QUESTION = ("question", "problem", "prompt", "query")
MAX_QUESTION_LENGTH = 50_000

T = TypeVar("T")
logger = logging.getLogger(__name__)


class Parts(NamedTuple):
    train: list[Problem]
    test: list[Problem]
    """Empty if the source has no test split."""


def read(source: Source, pictures: bool) -> Parts:
    match source:
        case Generated():
            return Parts(_generated_problems(source, pictures), [])
        case Hub():
            return _hub_parts(source, pictures)
        case Files():
            return Parts(_problems(source.train, pictures), _problems(source.test, pictures))
    if source.is_dir() and (train := _named(source, "train")) and (test := _named(source, "test")):
        return read(Files(train=train, test=test), pictures)
    return Parts(_problems(source, pictures), [])


def generate(source: Generated, kind: type[T]) -> list[T]:
    generator = imported(source.generator)
    items = generator() if callable(generator) else None
    if not (isinstance(items, list) and items and all(isinstance(item, kind) for item in items)):
        raise UserError(f"'{source.generator}' should be a function that returns a list of {kind.__name__}s.")
    return items


def _generated_problems(source: Generated, pictures: bool) -> list[Problem]:
    problems = generate(source, Problem)
    for number, problem in enumerate(problems, 1):
        if isinstance(problem.answers, str) or not problem.answers:
            raise UserError(f"{source.generator}, problem {number}: give its answers as a tuple of strings.")
        if pictures and problem.image is None:
            raise UserError(
                f"{source.generator}, problem {number}: give it an image, or set pictures: false."
            )
    return problems


def _hub_parts(source: Hub, pictures: bool) -> Parts:
    files = fetch_splits(source)

    def problems(split: str) -> list[Problem]:
        return _problems(files[split], pictures, f"{source.hub} ({split})", editable=False)

    if len(files) == 1:
        return Parts(problems(*files), [])
    if "train" not in files:
        raise UserError(f"{source.hub} has no train split, only {', '.join(files)}. Give its files instead.")
    return Parts(problems("train"), problems("test") if "test" in files else [])


def _named(folder: Path, stem: str) -> Path | None:
    found = [path for path in folder.glob(f"{stem}.*") if is_table(path)] + list(folder.glob(f"{stem}/"))
    return found[0] if len(found) == 1 else None


def _table_in(folder: Path) -> Path:
    tables = sorted(path for path in folder.glob("[!.]*") if is_table(path) and path.suffix != ".txt")
    table = tables[0] if len(tables) == 1 else _named(folder, "metadata")
    if table is None:
        raise UserError(
            f"{folder}: expected one table of problems, such as metadata.jsonl, but found "
            f"{', '.join(path.name for path in tables) or 'none':.200}. Give the path of the file."
        )
    return table


def _problems(path: Path, pictures: bool, name: str | None = None, editable: bool = True) -> list[Problem]:
    """A bad row is an error where the user can mend it, and is otherwise left out."""
    table = _table_in(path) if path.is_dir() else path
    problems, faults, unseen_images = [], [], 0
    for row in rows(table, (QUESTION, ANSWERS), name):
        try:
            problems.append(_problem_in(row, table.parent, pictures))
        except UserError as fault:
            if editable:
                raise
            faults.append(str(fault))
        unseen_images += not pictures and (cell := row.find(IMAGE)) is not None and not is_blank(cell[1])
    if faults:
        count = f"{len(faults):,} of {len(faults) + len(problems):,} rows cannot be used"
        if len(faults) > len(problems):  # then the source is not what it was taken for
            raise UserError(f"{name}: {count}. The first is {faults[0]}")
        logger.warning("Warning: %s: %s, and are left out. The first is %s", name, count, faults[0])
    if unseen_images:
        logger.warning(
            "%s: %d rows have an image that is not shown. To show them, use a setting with pictures: true.",
            name or table,
            unseen_images,
        )
    return problems


def _problem_in(row: Row, folder: Path, pictures: bool) -> Problem:
    question, answers = _question_in(row), answers_in(row)
    picture = picture_in(row, folder) if pictures else None
    return Problem(question, answers, picture, picture.digest if picture else None, place=row.place)


def _question_in(row: Row) -> str:
    question = row.text(*row.require(QUESTION))
    if len(question) > MAX_QUESTION_LENGTH:
        raise row.fault(f"the question is over the limit of {MAX_QUESTION_LENGTH:,} characters. Shorten it.")
    return question
