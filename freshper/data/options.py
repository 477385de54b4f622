"""Multiple choice: a row's options join its question, and its answer becomes the letter of one."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from string import ascii_uppercase

from freshper.data.answers import parse_list
from freshper.data.problem import Problem, normalised
from freshper.data.row import Cell, Row, UnusableRow, column_name, is_blank, parse_literal
from freshper.data.sources import ANSWER, OPTIONS, Layout
from freshper.errors import UserError

INSTRUCTION = "Answer with the letter of your choice."
_OPTION_COLUMN = re.compile(r"(?:(option|choice|opt|op)_?)?([a-j])|(option|choice)_?(\d)")
_SERIES = ("abcdefghij", "0123456789", "123456789")
_LETTERED = re.compile(r"(?:option )?\(?(?P<letter>[a-z])(?:[).:] ?(?P<text>.*))?", re.I | re.S)  # B) copper
_LETTERED_LIST = re.compile(r"(?<!\w)\(?a ?[).:].+?(?<!\w)\(?b ?[).:]", re.I | re.S)  # A. iron B. copper

Options = tuple[str, ...] | str
"""The text of each option, or all of them as one text where the row has lettered them itself."""


def read_options(row: Row, layout: Layout) -> Options:
    """Return the row's options, which are empty unless it is a multiple choice."""
    if layout.columns.options:
        cell: Cell | None = row.require((layout.columns.options,), "Mend columns.options.", may_be_blank=True)
    else:
        cell = row.find(*OPTIONS) or _join_option_columns(row, layout)
    if cell is None or is_blank(cell.value) or column_name(cell.name) in layout.named:
        return ()

    name, value = cell
    if isinstance(value, str):
        text = row.text(name, value)
        if not text.startswith(("[", "{")) and _LETTERED_LIST.search(text):
            return text
        value = parse_literal(text) if text.startswith(("{", "[{")) else parse_list(row, "options", text)
    if isinstance(value, dict):  # It is ARC's {label: [...], text: [...]}, or a text for each label.
        value = value["text"] if "text" in value else [value[label] for label in sorted(value)]
    texts = []
    for item in value if isinstance(value, list) else [value]:
        option = item.get("text", item) if isinstance(item, dict) else item
        texts.append("" if is_blank(option) else row.text(name, option))
    while texts and not texts[-1]:
        texts.pop()
    if len(texts) == 1 or len(texts) > len(ascii_uppercase) or not all(texts):
        raise row.unusable(
            f"""'{name}' should list 2 to 26 options, as in ["iron", "copper"]. Mend it, show it as it is """
            f"with prompt_template, or leave it out with 'columns: {{ignore: [{name}]}}'."
        )
    return _without_letters(texts)


def _join_option_columns(row: Row, layout: Layout) -> Cell | None:
    """Return as one cell the options that stand in a column each, such as A to D or option_1 to option_4."""
    names = sorted(filter(_OPTION_COLUMN.fullmatch, row.by_name))
    labels = "".join(name[-1] for name in names)
    is_series = len(labels) > 1 and any(series.startswith(labels) for series in _SERIES)
    if not is_series or not layout.named.isdisjoint(names):
        return None
    headings = [heading.strip() for heading, _ in row.cells if column_name(heading) in names]
    if "a" in headings:  # Columns a and b may also be the operands of a sum.
        answer = row.find(*ANSWER)
        if answer is None or str(answer.value).strip().lower() not in names:
            return None
    return Cell(", ".join(headings), [row.by_name[name][0] for name in names])


def _without_letters(texts: list[str]) -> tuple[str, ...]:
    """Strip the letters from ["A) iron", "B) copper"], which would otherwise be shown twice."""
    bare = []
    for letter, text in zip(ascii_uppercase, texts, strict=False):
        found = _LETTERED.fullmatch(text)
        if not (found and found["letter"].upper() == letter and found["text"]):
            return tuple(texts)
        bare.append(found["text"])
    return tuple(bare)


def with_options(question: str, options: Options, layout: Layout) -> str:
    """Return the question with its options below it, unless it already shows them."""
    if isinstance(options, str):
        return question if options in question else f"{question}\n{options}"
    lettered = list(zip(ascii_uppercase, options, strict=False))
    patterns = (rf"\b{letter}\W+{re.escape(text)}" for letter, text in lettered)
    if options[0] in question and all(re.search(pattern, question) for pattern in patterns):
        return question
    lines = [question, *(f"{letter}. {text}" for letter, text in lettered)]
    if not layout.reward_takes:
        lines.append(INSTRUCTION)
    return "\n".join(lines)


def likeliest_readings(choices: Iterable[tuple[Problem, tuple[str, ...]]]) -> set[str]:
    """Return the readings that fit most rows, as an answer of 2 may be an option's text or its number."""
    votes = Counter(name for problem, options in choices for name in _readings(problem.answers, options))
    return {name for name, count in votes.items() if count == max(votes.values())}


def with_letter_as_answer(problem: Problem, options: tuple[str, ...], likeliest: set[str]) -> Problem:
    readings = _readings(problem.answers, options)
    allowed = likeliest & readings.keys() or {"its letter", "its text"}
    fitting = [name for name in readings if name in allowed]
    if not fitting:
        raise UnusableRow(
            f"{problem.place}: the answer '{problem.answers[0]:.60}' is none of the options. Give a letter "
            f"from A to {ascii_uppercase[len(options) - 1]}, or leave the options out with "
            "'columns: {ignore: [NAME]}'."
        )
    chosen = readings[fitting[0]]
    if any(readings[name] != chosen for name in fitting):
        raise UserError(
            f"{problem.place}: the answer '{problem.answers[0]}' may give an option by "
            f"{' or by '.join(fitting)}, and no other row settles it. Write the answers as (A), (B) and "
            "so on, or show the options yourself with prompt_template."
        )
    answers = [ascii_uppercase[index] for index in chosen]
    if "its text" in fitting:  # Then the text stays right too, unless it would pass for another letter.
        answers += [answer for answer in problem.answers if not re.fullmatch("[A-Za-z]", answer)]
    return replace(problem, answers=tuple(answers))


def _readings(answers: Sequence[str], options: tuple[str, ...]) -> dict[str, list[int]]:
    """Return, for each way of reading that fits all the answers, the indices of the options they choose."""
    texts = [normalised(option) for option in options]
    readings: dict[str, list[int]] = {}
    for answer in answers:
        indices = {}
        lettered = _LETTERED.fullmatch(answer)
        if lettered:
            index = ascii_uppercase.find(lettered["letter"].upper())
            if not lettered["text"] or normalised(lettered["text"]) in texts[index : index + 1]:
                indices["its letter"] = index
        if answer in options:
            indices["its text"] = options.index(answer)
        elif normalised(answer) in texts:
            indices["its text"] = texts.index(normalised(answer))
        if re.fullmatch("[0-9]{1,2}", answer):
            indices["its number from 0"] = int(answer)
            indices["its number from 1"] = int(answer) - 1
        for name, index in indices.items():
            if 0 <= index < len(options):
                readings.setdefault(name, []).append(index)
    return {name: chosen for name, chosen in readings.items() if len(chosen) == len(answers)}
