"""From a source to its problems, in the source's order."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from freshper.data import across_rows, folders
from freshper.data.answers import ANSWERS, answers_in, ground_truth_in
from freshper.data.hub import fetch_splits
from freshper.data.layout import Layout
from freshper.data.options import Options, options_in, with_letters
from freshper.data.pictures import picture_in, with_pixels
from freshper.data.problem import Problem
from freshper.data.prompts import prompt_in
from freshper.data.row import Column, Row, UnusableRow
from freshper.data.sources import Files, Generated, Hub, Source
from freshper.data.tables import rows
from freshper.data.unread import check_nothing_is_dropped
from freshper.envs import checks
from freshper.errors import UserError
from freshper.plugins import imported

T = TypeVar("T")


@dataclass
class Reading:
    problems: list[Problem] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """A message for each row that cannot be used."""

    def reject(self, found: Iterable[tuple[Problem, str]]) -> None:
        faults = {id(problem): fault for problem, fault in found}
        self.problems = [problem for problem in self.problems if id(problem) not in faults]
        self.faults += faults.values()


def read(source: Source, layout: Layout, only_tests: bool = False) -> tuple[Reading, Reading]:
    """What is to be trained on, and the source's own test split, which is empty if it has none."""
    if isinstance(source, Generated):
        generated = Reading(_generated_problems(source, layout))
        generated.reject(across_rows.contradictions(generated.problems))
        return (Reading(), generated) if only_tests else (generated, Reading())
    train, test = _files(source)
    if only_tests:
        train, test = {}, test or train
    return _read_files(train, layout), _read_files(test, layout)


def generate(source: Generated, kind: type[T], check: Callable[[T], T]) -> list[T]:
    generator = imported(source.generator)
    items = generator() if callable(generator) else None
    if not (isinstance(items, list) and items and all(isinstance(item, kind) for item in items)):
        raise UserError(f"'{source.generator}' should be a function that returns a list of {kind.__name__}s.")
    who = f"{source.generator}, {kind.__name__.lower()}"
    return [checks.checked(f"{who} {number}", item, check) for number, item in enumerate(items, 1)]


def _generated_problems(source: Generated, layout: Layout) -> list[Problem]:
    problems = []
    for number, problem in enumerate(generate(source, Problem, partial(_whole_problem, layout=layout)), 1):
        place = problem.place or f"{source.generator}, problem {number}"
        row = Row(place, [("question", problem.question), ("answer", problem.answers[0])])
        problem = replace(problem, place=place)
        if layout.template or layout.reward_takes:
            asked = prompt_in(row, layout)
            problem = replace(problem, question=asked.question, bare=asked.bare)
        if layout.reward_takes:
            problem = replace(problem, row=dict(row.cells), ground_truth=problem.answers[0])
        problems.append(problem)
    return problems


def _whole_problem(problem: Problem, layout: Layout) -> Problem:
    checks.text(problem.question, "its question")
    answers = problem.answers
    if not (isinstance(answers, tuple | list) and answers and all(isinstance(one, str) for one in answers)):
        raise checks.Unfit("give its answers as a tuple of strings.")
    if layout.pictures and not callable(problem.image):
        raise checks.Unfit("give it an image, as a function that draws it, or set pictures: false.")
    if problem.image and not (layout.pictures or "image" in layout.ignored):
        raise checks.Unfit(
            "show its image with 'pictures: true', or hide it with 'columns: {ignore: [image]}'."
        )
    return problem


def _files(source: Path | Files | Hub) -> tuple[dict[Path, str], dict[Path, str]]:
    """Those to train on and those to test on, each with its name for messages."""
    if isinstance(source, Hub):
        splits = {name: {path: f"{source.hub} ({name})"} for name, path in fetch_splits(source).items()}
        if len(splits) == 1:
            return splits.popitem()[1], {}
        if "train" not in splits:
            raise UserError(
                f"{source.hub} has no train split, only {', '.join(splits)}. Give its files instead."
            )
        return splits["train"], splits.get("test", {})
    if isinstance(source, Files):
        train, test = folders.files(source.train), folders.files(source.test)
    else:
        train, test = folders.split_files(source)
    return {path: str(path) for path in train}, {path: str(path) for path in test}


def _read_files(files: dict[Path, str], layout: Layout) -> Reading:
    reading = Reading()
    choices: dict[int, Options] = {}  # by the problem's index
    for path, name in files.items():
        for row in rows(path, _required(layout), name):
            try:
                problem, options = _problem_in(row, path.parent, layout)
            except UnusableRow as fault:
                reading.faults.append(str(fault))
                continue
            if options and isinstance(options, tuple) and not layout.reward_takes:
                choices[len(reading.problems)] = options
            reading.problems.append(problem)
    _letter_the_answers(reading, choices)
    if layout.pictures and reading.problems:
        _add_pixels(reading, layout)
    reading.reject(across_rows.totals(reading.problems))
    reading.reject(across_rows.contradictions(reading.problems))
    return reading


def _letter_the_answers(reading: Reading, choices: dict[int, Options]) -> None:
    results = with_letters([(reading.problems[index], options) for index, options in choices.items()])
    unfit = []
    for index, result in zip(choices, results, strict=True):
        if isinstance(result, Problem):
            reading.problems[index] = result
        else:
            unfit.append((reading.problems[index], result))
    reading.reject(unfit)


def _add_pixels(reading: Reading, layout: Layout) -> None:
    if any(problem.image for problem in reading.problems):
        reading.problems = with_pixels(reading.problems)
    elif reading.faults:
        raise UserError(reading.faults[0])
    else:
        raise UserError(
            f"{reading.problems[0].place}: '{layout.image[0]}' is empty or missing in every "
            "row. Name the pictures' column with 'columns: {image: NAME}', or set pictures: false."
        )


def _required(layout: Layout) -> Sequence[Column]:
    """The columns by which a header is known."""
    question = tuple(dict.fromkeys([*layout.question, *layout.fields]))
    answer = (layout.columns.answer,) if layout.columns.answer else ANSWERS
    return [question] if layout.reward_takes == "row" else [question, answer]


def _problem_in(whole: Row, folder: Path, layout: Layout) -> tuple[Problem, Options | str]:
    row = whole.without(layout.ignored)
    options = options_in(row, layout)
    picture = picture_in(row, folder, layout.image) if layout.pictures else None
    problem = prompt_in(row, layout, options, has_picture=picture is not None)
    if picture:
        problem = replace(problem, image=picture, key=picture.digest)
    if layout.reward_takes:
        truth = ground_truth_in(row, layout.columns.answer, needed=layout.reward_takes == "ground_truth")
        answers = (str(truth),) if isinstance(truth, str | int | float) else ()
        problem = replace(problem, answers=answers, ground_truth=truth, row=whole.whole(), place=row.place)
    else:
        problem = replace(problem, answers=answers_in(row, layout.columns.answer), place=row.place)
    check_nothing_is_dropped(row, problem, layout, bool(options))
    return problem, options
