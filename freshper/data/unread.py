"""Refuses a row of which the model would see only a part."""

import re
from functools import lru_cache

from freshper.data.answers import ANSWERS
from freshper.data.layout import Layout
from freshper.data.problem import Problem, normalised
from freshper.data.row import Row, is_blank, plain

_PARTS = {
    *("body", "context", "passage", "paragraph", "story", "article", "background", "scenario", "premise"),
    *("stem", "preamble", "table", "input", "instruction", "system", "system_prompt"),
}
_LETTERS = {(letter,) for letter in "ABCDE"}
_PICTURE_NAME = re.compile(r"(decoded_)?(image|img|picture|figure|diagram)s?(_(path|url|file))?(_?\d+)?")
_PICTURE_FILE = re.compile(r"\.(png|jpe?g|gif|bmp|webp|tiff?)$|^data:image/", re.I)


def check_nothing_is_dropped(row: Row, problem: Problem, layout: Layout, has_options: bool) -> None:
    _check_text(row, problem, layout)
    if not has_options:
        _check_options(row, problem, layout)
    _check_pictures(row, problem, layout)


def _check_text(row: Row, problem: Problem, layout: Layout) -> None:
    for name in _parts_among(row.names, layout.placed):
        heading, cell = row.cell(name)
        shown = "\n".join([problem.system, *map("\n".join, problem.history), problem.question])
        if not is_blank(cell) and normalised(str(cell)) not in normalised(shown):
            raise row.refusal(
                f"'{heading}' looks like a part of the question, and the model would not see it. Show it "
                f"""with 'prompt_template: "{{{heading}}} {{question}}"', or {_leave_out(heading)}."""
            )


def _check_options(row: Row, problem: Problem, layout: Layout) -> None:
    """Options under another name are told by an answer that is a letter, where the question has none."""
    if problem.answers not in _LETTERS or re.search(r"\ba\b.*\bb\b", problem.question[-2000:], re.I | re.S):
        return
    taken = {*layout.placed, *layout.question, *ANSWERS}
    for heading, cell in row.cells:
        if isinstance(cell, list) and len(cell) > 1 and plain(heading) not in taken:
            raise row.refusal(
                f"the answer is a letter, and '{heading}' may hold the options. Show them with "
                f"'columns: {{options: {heading}}}', or {_leave_out(heading)}."
            )


def _check_pictures(row: Row, problem: Problem, layout: Layout) -> None:
    read = row.find(layout.image)
    for heading, cell in row.cells:
        if not _is_picture(plain(heading), cell) or plain(heading) in layout.placed:
            continue
        is_read = read is not None and plain(read[0]) == plain(heading)
        if not layout.pictures:
            choose = "" if is_read else f" and 'columns: {{image: {heading}}}'"
            raise row.refusal(
                f"the model would not see the picture in '{heading}'. Show it with 'pictures: true'{choose}, "
                f"in a setting that has that rule, or {_leave_out(heading)}."
            )
        # Beside the one that is read, a column without a number is the same picture, or its path.
        if not is_read and (problem.image is None or heading[-1].isdigit()):
            raise row.refusal(
                f"the model would not see the picture in '{heading}'. Choose it with 'columns: "
                f"{{image: {heading}}}', join the row's pictures into one, or {_leave_out(heading)}."
            )


def _leave_out(heading: str) -> str:
    return f"leave it out with 'columns: {{ignore: [{heading}]}}'"


@lru_cache(maxsize=64)
def _parts_among(names: tuple[str, ...], placed: frozenset[str]) -> list[str]:
    return [name for name in names if name in _PARTS - placed]


def _is_picture(name: str, cell: object) -> bool:
    """By its content or, if it is a path or an address, by its column too: an `id` may be a file's name."""
    first = cell[0] if isinstance(cell, list) and cell else cell
    if isinstance(first, dict) and first.keys() == {"bytes", "path"}:
        return True
    if name in ("image", "images", "image_path"):
        return not is_blank(cell) and cell != "[]"
    if _PICTURE_NAME.fullmatch(name):
        return isinstance(first, bytes) or "://" in str(first) or bool(_PICTURE_FILE.search(str(first)))
    return name == "file_name" and bool(_PICTURE_FILE.search(str(first)))
