"""The reference answers of a row: which column holds them, and what its cell says."""

import ast
import json
import re
from collections.abc import Callable, Sequence
from itertools import product

from freshper.data.problem import normalised
from freshper.data.row import Cell, Row, column_name, is_blank, parse_literal
from freshper.data.sources import ANSWER, GROUND_TRUTH, PLAIN_ANSWER, Layout
from freshper.errors import UserError
from freshper.grading.compare import same_value
from freshper.grading.extraction import tagged
from freshper.grading.grammar import MAX_ANSWER_LENGTH
from freshper.grading.phrases import exact_match

_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_QUOTED_OR_NUMBER = rf"{_QUOTED}|-?\d+(?:\.\d+)?(?![\d.])"
_UNQUOTE: dict[str, Callable[[str], object]] = {'"': json.loads, "'": ast.literal_eval}
_PHRASE = re.compile(r"[^\W\d][^\d=+^\\]{3,}")
_BOX_OR_BRACE = re.compile(r"(?:\\(?P<box>boxed|fbox)\s*)?\{|\\[{}]|\}")
_BOX_WITHOUT_BRACES = re.compile(r"\\boxed\s+(\w+)\s*[.$]")

# What other programs leave in a cell in place of its content.
_MANGLED_LATEX = re.compile("\boxed|\frac|\text|\times")  # Not raw: these are what JSON makes of them.
_MISSING = re.compile(r"nan|NaN|NAN|NaT|<NA>|##+|#(N/A|NAME\?|[A-Z/0]+!)")
_PLACEHOLDER = re.compile(r"(?i:n/a|n\.a\.|null|tbd|todo)|NA")
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DATE = re.compile(rf"\d\d?(-|\. ?){_MONTH}(-\d\d)?|{_MONTH}-\d\d|\d{{4}}-\d\d-\d\d[ T]00:00:00", re.I)


def read_ground_truth(row: Row, layout: Layout) -> object:
    """Return what a reward function is given: verl's column as it is, or else the answer's column."""
    is_needed = layout.reward_takes == "ground_truth"
    cell = None if layout.columns.answer else row.find(*GROUND_TRUTH)
    if cell is None:
        cell = answer_cell(row, layout) if is_needed or layout.columns.answer else row.find(*ANSWER)
    elif is_needed and not isinstance(cell.value, dict | list):
        plain_answer = row.find(*PLAIN_ANSWER)
        if plain_answer:
            _check_agreement(row, cell, plain_answer)
    if cell is None:
        return None

    name, value = cell
    if is_needed and not isinstance(value, str | list) and is_blank(value):
        raise row.unusable(f"the ground truth in '{name}' is empty. Fill it in, or delete the row.")
    if not isinstance(value, str):
        return value
    _check_answer(row, name, value.strip())
    if not column_name(name).endswith("ground_truth"):
        return _marked_answer(value) or value
    return row.parsed(value) if "." not in name and value.startswith("{") else value


def share_an_answer(first: Sequence[str], second: Sequence[str]) -> bool:
    """Return whether two lists of references have an answer in common, however it is written."""
    if not set(first).isdisjoint(second):
        return True
    for one, other in product(first, second):
        if normalised(one) == normalised(other) or same_value(one, other) or same_value(other, one):
            return True
        if _PHRASE.fullmatch(one) and _PHRASE.fullmatch(other) and exact_match(one, [other]):
            return True
    return False


def answer_cell(row: Row, layout: Layout) -> Cell:
    """Return the first cell that holds an answer. All others that hold one must agree with it."""
    cells = list(row.find_all(*layout.answer))
    if any(cell.name not in ("solution", "label") for cell in cells):
        cells = [cell for cell in cells if cell.name != "solution" or not _is_only_working(cell.value)]
    filled = [cell for cell in cells if not is_blank(cell.value)]
    if not filled:  # Then this raises the error that says whether the column is empty or missing.
        column = (cells[0].name,) if cells else layout.answer
        return row.require(column, "Name its column with 'columns: {answer: NAME}'.")
    for other in filled[1:]:
        if other.name != "solution":  # Beside a column of answers, a solution is the working.
            _check_agreement(row, filled[0], other)
    return filled[0]


def _is_only_working(solution: object) -> bool:
    """Return whether a solution neither marks its answer nor is just the answer."""
    text = "\n".join(map(str, solution)) if isinstance(solution, list) else str(solution).strip()
    return _marked_answer(text) is None and re.search(r"[\s=]", text) is not None


def _check_agreement(row: Row, first: Cell, second: Cell) -> None:
    def references(cell: Cell) -> tuple[str, ...]:
        try:
            return parse_answers(row, cell)
        except UserError:  # Then the two agree only if they are the same.
            return (str(cell.value),)

    if first.value == second.value or is_blank(first.value) or is_blank(second.value):
        return
    if not share_an_answer(references(first), references(second)):
        raise row.file_error(
            f"'{first.name}' and '{second.name}' disagree ({first.value!r:.40} and {second.value!r:.40}), "
            "and either could be the answer. Correct one, or choose with 'columns: {answer: NAME}'."
        )


def parse_answers(row: Row, cell: Cell) -> tuple[str, ...]:
    name, value = cell
    # Search-R1 keeps its answers as {"target": [...]}, which pandas writes to a CSV file as text.
    if isinstance(value, str) and re.match(r"""\{\s*["']target["']\s*:""", value):
        value = parse_literal(re.sub(r"array\((\[.*\]),\s*dtype=object\)", r"\1", value, flags=re.DOTALL))
    if isinstance(value, dict) and "target" not in value:
        raise row.unusable(f"'{name}' holds a dict. Name its field with 'columns: {{answer: {name}.FIELD}}'.")
    if isinstance(value, dict):
        value = [] if is_blank(value["target"]) else value["target"]

    items = value if isinstance(value, list) else parse_list(row, name, row.text(name, value))
    if any(isinstance(text, str) and _MANGLED_LATEX.search(text) for text in [value, *items]):
        raise row.unusable(rf"'{name}' has a control character. In JSON, write \frac as \\frac.")
    texts = [row.text(name, item) for item in items if not is_blank(item)]
    if not texts:
        raise row.unusable(f"'{name}' is empty. Fill it in, or delete the row.")
    if all(_PLACEHOLDER.fullmatch(text) or (row.delimiter and text in ("-", "?")) for text in texts):
        cure = f"Fill it in, or write <answer>{texts[0]}</answer> if that is the answer."
        raise row.unusable(f"'{name}' is {texts[0]}, which stands for no answer. {cure}")
    return tuple(_parse_answer(row, name, text) for text in texts)


def parse_list(row: Row, name: str, text: str) -> list[str]:
    """Return the items of a list as JSON, Python or NumPy prints it, or else the text as the only item."""
    is_plural = column_name(name).endswith(("answers", "options"))
    item = _QUOTED_OR_NUMBER if is_plural else _QUOTED  # Under a singular name, [0, 1] is an interval.
    if not re.fullmatch(rf"\[\s*(?:(?:{item})[\s,]*)*\]", text):
        if is_plural and text.startswith("["):
            raise row.unusable(f"""'{name}' is not a well-formed list. Write it as ["one", "two"].""")
        return [text]
    try:
        return [str(_UNQUOTE.get(found[0], str)(found)) for found in re.findall(item, text)]
    except (ValueError, SyntaxError):
        raise row.unusable(f"'{name}' has a bad escape in its list. Double each backslash.") from None


def _parse_answer(row: Row, name: str, text: str) -> str:
    """Return the answer that a worked solution marks, or else the whole text."""
    _check_answer(row, name, text)
    marked = _marked_answer(text)
    answer = text if marked is None else marked
    if not answer or "\n" in answer or len(answer) > MAX_ANSWER_LENGTH or re.search("</?answer>", answer):
        raise row.unusable(
            f"'{name}' should be one line of 1 to {MAX_ANSWER_LENGTH} characters. In a worked solution, "
            r"put the answer after ####, in <answer></answer> or in \boxed{}."
        )
    return _undo_locale(row, answer) if row.delimiter and marked is None else answer


def _marked_answer(solution: str) -> str | None:
    r"""Return what follows `####`, or else the last `<answer>`, or else the last `\boxed{}`.

    The grader's reading of a reply may grow stricter, but this must not: the data's fingerprint rests on it.
    """
    after_hashes = solution.rpartition("####")[2].strip() if "####" in solution else None
    if after_hashes is not None and "\n" not in after_hashes:  # Otherwise they open a Markdown heading.
        return after_hashes
    tags = tagged("answer", solution)
    answer = (_last_box(tags[-1]) or tags[-1]) if tags else _last_box(solution)
    return after_hashes if answer is None else re.sub(r"\s*\n\s*", " ", answer)


def _last_box(text: str) -> str | None:
    open_braces: list[re.Match[str]] = []
    last_content: dict[str, str] = {}  # by the command, `boxed` or `fbox`
    for brace in _BOX_OR_BRACE.finditer(text):
        if brace["box"] or brace[0] == "{":
            open_braces.append(brace)
        elif brace[0] == "}" and open_braces:
            opening = open_braces.pop()
            content = text[opening.end() : brace.start()].strip() if opening["box"] else ""
            if content:
                last_content[opening["box"]] = content
    if last_content:
        return last_content.get("boxed") or last_content["fbox"]
    without_braces = _BOX_WITHOUT_BRACES.findall(text)
    return without_braces[-1] if without_braces else None


def check_not_missing(row: Row, name: str, text: str) -> None:
    if _MISSING.fullmatch(text):
        raise row.unusable(f"'{name}' is {text}, a missing value or a spreadsheet error. Fill it in.")


def _check_answer(row: Row, name: str, text: str) -> None:
    check_not_missing(row, name, text)
    if _DATE.fullmatch(text):
        raise row.unusable(
            f"'{name}' is {text}, as a spreadsheet makes a date of a fraction such as 1/2. Type the answer "
            "again in a column of text, or write a date in words, as in 2 January."
        )


def _undo_locale(row: Row, answer: str) -> str:
    """Undo a spreadsheet's way with numbers where that is certain, and refuse the row where it is not."""
    if re.fullmatch(r"-?\d{1,3}(\s\d{3})+([.,]\d+)?", answer):  # 1 200,5
        return re.sub(r"\s", "", answer).replace(",", ".")
    if re.fullmatch(r"\(\d+(\.\d+)?\)|\d+(\.\d+)?-", answer):  # (4) or 4-, as accountants write -4
        number = answer.strip("()-")
        raise row.unusable(f"{answer} is ambiguous. Write {number} or -{number}.")
    if re.fullmatch(r"-?\d[.,]\d+E\+(1[1-9]|[2-9]\d)", answer):  # 1.23457E+11
        raise row.unusable(f"{answer} is how a spreadsheet rounds a long number. Write out all its digits.")

    could_be_thousands = re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", answer)  # 1.200 or 1,200
    is_continental = re.fullmatch(r"-?(\d+,\d+|[1-9]\d{0,2}(\.\d{3})+(,\d+)?)", answer)  # 3,5 or 1.200,5
    converted = answer.replace(".", "").replace(",", ".")
    if row.delimiter == ";" and could_be_thousands:
        whole, decimal = re.sub("[.,]", "", answer), answer.replace(",", ".")
        raise row.unusable(f"{answer} is ambiguous in a file with semicolons. Write {whole} or {decimal}0.")
    if row.delimiter == ";":  # Locales with a decimal comma save CSV files like this.
        return converted if is_continental else answer
    if is_continental and "," in answer and not could_be_thousands:
        raise row.unusable(f"{answer} is ambiguous. Write {converted}, or add a space for a pair.")
    return answer
