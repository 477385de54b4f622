"""Multiple choice: a row's options join its question, and its answer becomes the letter of one."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from string import ascii_uppercase

from freshper.data.answers import ANSWERS, written_list
from freshper.data.layout import Layout
from freshper.data.problem import Problem, normalised
from freshper.data.row import Row, is_blank, plain, written_value
from freshper.errors import UserError

OPTIONS = ("options", "choices", "answer_choices", "answer_options")
INSTRUCTION = "Answer with the letter of your choice."
_ONE_OPTION = re.compile(r"(?:(option|choice|opt|op)_?)?([a-j])|(option|choice)_?(\d)")
_SERIES = ("abcdefghij", "0123456789", "123456789")
_LETTER = re.compile(r"(?:option )?\(?([a-z])(?:[).:] ?(.*))?", re.I | re.S)
_LABELLED = re.compile(r"(?<!\w)\(?a ?[).:].+?(?<!\w)\(?b ?[).:]", re.I | re.S)

Options = tuple[str, ...]


def options_in(row: Row, layout: Layout) -> Options | str:
    """The text of each, or all as one text where the row has lettered them itself. Empty if it has none."""
    named = layout.columns.options
    found = row.require((named,), key="options", may_be_blank=True) if named else row.find(OPTIONS)
    if found is None:
        names = _option_columns(row.names, layout.placed)
        cells = dict(map(row.cell, names))
        # Columns a and b may be the operands of a sum.
        if "a" in cells and str((row.find(ANSWERS) or ("", ""))[1]).strip().lower() not in names:
            return ()
        found = ", ".join(cells), list(cells.values())
    name, cell = found
    if is_blank(cell) or plain(name) in layout.placed:
        return ()
    if isinstance(cell, str):
        text = row.text(name, cell)
        if not text.startswith(("[", "{")) and _LABELLED.search(text):
            return text
        cell = written_value(text) if text.startswith(("{", "[{")) else written_list(row, "options", text)
    texts = [row.text(name, "" if is_blank(item) else item) for item in _items(cell)]
    while texts and not texts[-1]:
        texts.pop()
    if len(texts) == 1 or len(texts) > len(ascii_uppercase) or not all(texts):
        raise row.fault(
            f"""'{name}' should list 2 to 26 options, as in ["iron", "copper"]. Mend it, show it as it is """
            f"with prompt_template, or leave it out with 'columns: {{ignore: [{name}]}}'."
        )
    return _without_letters(texts)


def with_options(question: str, options: Options | str, layout: Layout) -> str:
    """Unless the question already shows them."""
    if isinstance(options, str):
        return question if options in question else f"{question}\n{options}"
    lettered = list(zip(ascii_uppercase, options, strict=False))
    if all(text in question and re.search(rf"\b{at}\W+{re.escape(text)}", question) for at, text in lettered):
        return question
    lines = [question, *(f"{letter}. {text}" for letter, text in lettered)]
    return "\n".join(lines if layout.reward_takes else [*lines, INSTRUCTION])


def with_letters(rows: Sequence[tuple[Problem, Options]]) -> Iterator[Problem | str]:
    """Each problem with the letter of its answer, or its fault.

    An answer of 2 may be an option's text, or its number from 0 or from 1. The way that fits most rows wins.
    """
    readings = [_readings(problem.answers, options) for problem, options in rows]
    votes = Counter(way for ways in readings for way in ways)
    best = {way for way, count in votes.items() if count == max(votes.values())}
    for (problem, options), ways in zip(rows, readings, strict=True):
        fitting = {way: ways[way] for way in ways if way in best}
        fitting = fitting or {way: ways[way] for way in ways if way in ("its letter", "its text")}
        if len(set(fitting.values())) > 1:
            raise UserError(
                f"{problem.place}: the answer '{problem.answers[0]}' may give an option by "
                f"{' or by '.join(fitting)}, and no other row settles it. Write the answers as (A), (B) and "
                "so on, or show the options yourself with prompt_template."
            )
        if not fitting:
            last = ascii_uppercase[len(options) - 1]
            yield (
                f"{problem.place}: the answer '{problem.answers[0]:.60}' is none of the options. Give a "
                f"letter from A to {last}, or leave the options out with 'columns: {{ignore: [NAME]}}'."
            )
            continue
        chosen = next(iter(fitting.values()))
        answers = tuple(ascii_uppercase[index] for index in chosen)
        if "its text" in fitting:  # then the text stays right too, unless it would pass for another letter
            answers += tuple(answer for answer in problem.answers if not re.fullmatch("[A-Za-z]", answer))
        yield replace(problem, answers=answers)


def _readings(answers: Sequence[str], options: Options) -> dict[str, tuple[int, ...]]:
    """The options that the answers choose, in each way of reading them that fits."""
    texts = [normalised(option) for option in options]
    ways: dict[str, list[int]] = {}
    for answer in answers:
        found = {}
        if letter := _LETTER.fullmatch(answer):
            index = ascii_uppercase.find(letter[1].upper())
            if not letter[2] or normalised(letter[2]) in texts[index : index + 1]:
                found["its letter"] = index
        if answer in options:
            found["its text"] = options.index(answer)
        elif normalised(answer) in texts:
            found["its text"] = texts.index(normalised(answer))
        if re.fullmatch("[0-9]{1,2}", answer):
            found |= {"its number from 0": int(answer), "its number from 1": int(answer) - 1}
        for way, index in found.items():
            if 0 <= index < len(options):
                ways.setdefault(way, []).append(index)
    return {way: tuple(chosen) for way, chosen in ways.items() if len(chosen) == len(answers)}


@lru_cache(maxsize=64)
def _option_columns(names: tuple[str, ...], placed: frozenset[str]) -> list[str]:
    """Those of a table with one option in each, such as A to D or option_1 to option_4."""
    found = sorted(name for name in names if _ONE_OPTION.fullmatch(name))
    marks = "".join(name[-1] for name in found)
    is_series = len(marks) > 1 and any(series.startswith(marks) for series in _SERIES)
    return found if is_series and placed.isdisjoint(found) else []


def _items(cell: object) -> list[object]:
    """Of a list of texts, a list of {label, text}, a {label: text}, or ARC's {label: [], text: []}."""
    if isinstance(cell, dict):
        cell = cell["text"] if "text" in cell else [cell[label] for label in sorted(cell)]
    items = cell if isinstance(cell, list) else [cell]
    return [item.get("text", item) if isinstance(item, dict) else item for item in items]


def _without_letters(texts: list[str]) -> Options:
    """["A) iron", "B) copper"] would otherwise show each letter twice."""
    found = [_LETTER.fullmatch(text) for text in texts]
    bare = [one[2] for one, at in zip(found, ascii_uppercase, strict=False) if one and one[1].upper() == at]
    return tuple(bare) if len(bare) == len(texts) and all(bare) else tuple(texts)
