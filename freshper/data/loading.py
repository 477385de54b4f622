"""From a source to its splits, once per process. An unusable row is refused here, or skipped and counted."""

import math
import re
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from freshper import checks
from freshper.data.answers import read_answers, read_ground_truth
from freshper.data.cache import stamp
from freshper.data.hub import fetch_splits
from freshper.data.options import Options, likeliest_readings, read_options, with_letter_as_answer
from freshper.data.pictures import check_no_picture_is_lost, read_picture, with_pixel_digests
from freshper.data.problem import Problem
from freshper.data.prompts import check_no_options_are_lost, check_no_text_is_lost, read_prompt
from freshper.data.row import Row, UnusableRow
from freshper.data.sources import Files, Generated, Hub, Layout, Source
from freshper.data.splits import Split, Splits, first_other_answer, group_repeats, hold_out
from freshper.data.tables import read_rows, split_files, table_files
from freshper.errors import UserError
from freshper.threads import synchronized

Skip = Literal["train", "all"] | None

_TOTAL = re.compile(
    r"\W*(grand|sub|overall)?\W*(totals?|sum|summe|gesamt|average|mean|count|合计|总计)( ?\(.*\))?\W*", re.I
)
_ONE_OR_TWO_WORDS = re.compile(r"[^\W\d]+( [^\W\d]+)?:?")


class Data(NamedTuple):
    rows: list[Problem]
    """The usable rows, in the source's order."""
    splits: Splits
    notes: list[str]
    """Sentences that count the skipped rows."""


@dataclass
class Rows:
    """The problems of one split of a source, with a message for each row that cannot be used."""

    problems: list[Problem] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def reject(self, rejected: list[tuple[Problem, str]]) -> None:
        faults = {id(problem): fault for problem, fault in rejected}
        self.problems = [problem for problem in self.problems if id(problem) not in faults]
        self.faults += faults.values()


def load(source: Source, layout: Layout, held_out: float | None, skip: Skip = None) -> Data:
    """Read and split a source. Without `held_out` it is a named test set, of which nothing is trained on."""
    paths = (source.train, source.test) if isinstance(source, Files) else (source,)
    stamps = tuple(stamp(path) for path in paths if isinstance(path, Path))
    return _load(source, layout, held_out, skip, stamps)


@synchronized
@cache
def _load(source: Source, layout: Layout, held_out: float | None, skip: Skip, _stamps: object) -> Data:
    train, test = _read_source(source, layout, only_tests=held_out is None)
    train.reject(_leaks(train.problems, test.problems))
    # Nobody can mend a hub source. But if most rows fail, it is not what it was taken for.
    if skip is None and isinstance(source, Hub) and len(train.faults) <= len(train.problems):
        skip = "train"
    notes = skip_or_refuse(test.faults, len(test.problems), "test", skip)
    notes += skip_or_refuse(train.faults, len(train.problems), None, skip)
    if test.problems or held_out is None:
        splits = Splits(train.problems, test.problems)
    else:
        splits = Splits(*hold_out(train.problems, held_out))
    return Data(train.problems + test.problems, splits, notes)


def skip_or_refuse(faults: list[str], usable: int, split: Split | None, skip: Skip) -> list[str]:
    """Return a note that counts the unusable rows if `skip` lets them go, and otherwise raise an error.

    Rows of no `split` are those of the training data before anything is held out.
    """
    if not faults:
        return []
    if not usable:
        raise UserError(faults[0] if len(faults) == 1 else f"{faults[0]} No other row can be used either.")
    rows = f"{split} rows" if split else "rows"
    count = f"{len(faults):,} of {len(faults) + usable:,} {rows}"
    if skip == "all" or (skip and split != "test"):
        return [f"Skipped {count} as unusable. The first is {faults[0]}"]
    key = "skip_unusable=all, which makes the test set smaller" if split == "test" else "skip_unusable=train"
    raise UserError(f"{faults[0]}\n{count} cannot be used. To skip and count such rows, set {key}.")


def _read_source(source: Source, layout: Layout, only_tests: bool) -> tuple[Rows, Rows]:
    """Return the rows to train on, and those of the source's own test split, if it has one."""
    if isinstance(source, Generated):
        rows = _generate(source, layout)
        return (Rows(), rows) if only_tests else (rows, Rows())
    train, test = _files_of(source)
    if only_tests:
        return Rows(), _read_files(test or train, layout)
    return _read_files(train, layout), _read_files(test, layout)


def _generate(source: Generated, layout: Layout) -> Rows:
    rows = Rows()
    for number, problem in enumerate(source.generate(Problem), 1):
        place = f"{source.generator}, problem {number}"
        _check_generated(problem, place, layout)
        problem = replace(problem, place=problem.place or place)
        row = Row(problem.place, [("question", problem.question), ("answer", problem.answers[0])])
        if layout.template or layout.reward_takes:
            prompt = read_prompt(row, layout)
            problem = replace(problem, question=prompt.question, bare=prompt.bare)
        if layout.reward_takes:
            problem = replace(problem, row=dict(row.cells), ground_truth=problem.answers[0])
        rows.problems.append(problem)
    rows.reject(_contradictions(rows.problems))
    return rows


def _check_generated(problem: Problem, place: str, layout: Layout) -> None:
    checks.text(problem.question, f"{place}: its question")
    answers = problem.answers
    if not (isinstance(answers, tuple | list) and answers and all(isinstance(one, str) for one in answers)):
        raise UserError(f"{place}: give its answers as a tuple of strings.")
    if layout.pictures and not callable(problem.image):
        raise UserError(f"{place}: give it an image, as a function that draws it, or set pictures: false.")
    if problem.image and not (layout.pictures or "image" in layout.ignored):
        raise UserError(
            f"{place}: show its image with 'pictures: true', or hide it with 'columns: {{ignore: [image]}}'."
        )


def _files_of(source: Path | Files | Hub) -> tuple[dict[Path, str], dict[Path, str]]:
    """Return the files to train on and those to test on, each with its name for messages."""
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
        train, test = table_files(source.train), table_files(source.test)
    else:
        train, test = split_files(source)
    return {path: str(path) for path in train}, {path: str(path) for path in test}


def _read_files(files: dict[Path, str], layout: Layout) -> Rows:
    required = [tuple(dict.fromkeys([*layout.question, *layout.fields]))]
    if layout.reward_takes != "row":
        required.append(layout.answer)

    rows = Rows()
    choices: dict[int, tuple[str, ...]] = {}  # the options of each multiple choice, by the problem's index
    for path, name in files.items():
        for row in read_rows(path, required, name):
            try:
                problem, options = _read_row(row, path.parent, layout)
            except UnusableRow as fault:
                rows.faults.append(str(fault))
                continue
            if options and isinstance(options, tuple) and not layout.reward_takes:
                choices[len(rows.problems)] = options
            rows.problems.append(problem)

    _answer_with_letters(rows, choices)
    if layout.pictures and rows.problems:
        _require_a_picture(rows, layout)
        rows.problems = with_pixel_digests(rows.problems)
    rows.reject(_totals(rows.problems))
    rows.reject(_contradictions(rows.problems))
    return rows


def _read_row(whole_row: Row, folder: Path, layout: Layout) -> tuple[Problem, Options]:
    row = whole_row.without(layout.ignored)
    options = read_options(row, layout)
    picture = read_picture(row, folder, layout) if layout.pictures else None
    problem = read_prompt(row, layout, options, has_picture=picture is not None)
    if picture:
        problem = replace(problem, image=picture, key=picture.digest)
    if layout.reward_takes:
        truth = read_ground_truth(row, layout)
        answers: tuple[str, ...] = (str(truth),) if isinstance(truth, str | int | float) else ()
        problem = replace(problem, ground_truth=truth, row=whole_row.as_dict())
    else:
        answers = read_answers(row, layout)
    problem = replace(problem, answers=answers, place=row.place)

    check_no_text_is_lost(row, problem, layout)
    if not options:
        check_no_options_are_lost(row, problem, layout)
    check_no_picture_is_lost(row, problem, layout)
    return problem, options


def _answer_with_letters(rows: Rows, choices: dict[int, tuple[str, ...]]) -> None:
    likeliest = likeliest_readings([(rows.problems[index], options) for index, options in choices.items()])
    rejected = []
    for index, options in choices.items():
        try:
            rows.problems[index] = with_letter_as_answer(rows.problems[index], options, likeliest)
        except UnusableRow as fault:
            rejected.append((rows.problems[index], str(fault)))
    rows.reject(rejected)


def _require_a_picture(rows: Rows, layout: Layout) -> None:
    if any(problem.image for problem in rows.problems):
        return
    if rows.faults:
        raise UserError(rows.faults[0])
    raise UserError(
        f"{rows.problems[0].place}: '{layout.image[0]}' is empty or missing in every row. "
        "Name the pictures' column with 'columns: {image: NAME}', or set pictures: false."
    )


def _totals(problems: list[Problem]) -> list[tuple[Problem, str]]:
    """Find a spreadsheet's totals: a number beside a word like "Total", or a last row that sums the rest."""
    totals = [
        problem
        for problem in problems
        if _TOTAL.fullmatch(problem.bare_question) and not problem.image and _as_number(problem) is not None
    ]
    is_the_task = len(problems) > 2 and len(totals) > len(problems) / 2
    if not problems or is_the_task:
        return []
    *above, last = problems
    if last not in totals and not last.image and _ONE_OR_TWO_WORDS.fullmatch(last.bare_question):
        numbers = [number for number in map(_as_number, above) if number is not None]
        total = _as_number(last)
        if len(numbers) > 1 and total and math.isclose(sum(numbers), total):
            totals.append(last)
    cure = "Delete the row, or word it as a question."
    return [(row, f"{row.place}: '{row.bare_question}' looks like a row of totals. {cure}") for row in totals]


def _as_number(problem: Problem) -> float | None:
    text = problem.answers[0].replace(",", "") if problem.answers else ""
    return float(text) if re.fullmatch(r"-?\d+(\.\d+)?", text) else None


def _contradictions(problems: list[Problem]) -> list[tuple[Problem, str]]:
    """Find every row of a question that has two answers, since nothing tells which of them is right."""

    def answer_of(problem: Problem) -> str:
        return str(problem.answers[0] if problem.answers else problem.ground_truth)[:60]

    rejected = []
    for rows in group_repeats(problems):
        other = first_other_answer(rows)
        if other:
            fault = (
                f"{other.place}: its answer is '{answer_of(other)}', but the same question has the answer "
                f"'{answer_of(rows[0])}' at {rows[0].place}. Correct one of them, or list both answers in "
                "each row. If another column tells the questions apart, show it with prompt_template."
            )
            rejected += [(row, fault) for row in rows]
    return rejected


def _leaks(train: list[Problem], test: list[Problem]) -> list[tuple[Problem, str]]:
    """Find the training rows that are also test problems."""
    shared = overlap(train, test)
    rejected = []
    for problem, tested in shared:
        fault = (
            f"{problem.place}: this training problem is also a test problem ({tested.place}); the overlap is "
            f"{len(shared):,} of {len(train):,} training rows. Remove them from one side, or give a single "
            "file and it will be split."
        )
        rejected.append((problem, fault))
    return rejected


def overlap(first: list[Problem], second: list[Problem]) -> list[tuple[Problem, Problem]]:
    """Pair each row of `first` whose problem is also in `second` with the earliest such row."""
    others = {problem.identity: problem for problem in reversed(second)}
    return [(problem, others[problem.identity]) for problem in first if problem.identity in others]
