"""The reference answers in a row."""

import ast
import json
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import product

from freshper.data.marks import marked_answer
from freshper.data.problem import normalised
from freshper.data.row import Row, is_blank, plain, written_value
from freshper.errors import UserError
from freshper.grading import MAX_ANSWER_LENGTH, exact_match, same_value

_USUAL = ("answer", "answers", "golden_answers")
_GROUND_TRUTH = ("reward_model.ground_truth", "ground_truth")
_DEFINITE = (*_GROUND_TRUTH, "final_answer")
ANSWERS = (*_USUAL, "solution", *_DEFINITE, "label")

_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_ITEM = rf"{_QUOTED}|-?\d+(?:\.\d+)?(?![\d.])"
_MANGLED_LATEX = re.compile("\boxed|\frac|\text|\times")  # Not raw: these are what JSON makes of them.
_SPREADSHEET_ERROR = re.compile(r"##+|#(N/A|NAME\?|[A-Z/0]+!)")
_MISSING = re.compile(r"nan|NaN|NAN|NaT|<NA>")  # as NumPy and pandas print it
_PLACEHOLDER = re.compile(r"(?i:n/a|n\.a\.|null|tbd|todo)|NA")
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_MADE_A_DATE = re.compile(rf"\d\d?(-|\. ?){_MONTH}(-\d\d)?|{_MONTH}-\d\d|\d{{4}}-\d\d-\d\d[ T]00:00:00", re.I)


def answers_in(row: Row, chosen: str | None = None) -> tuple[str, ...]:
    """`chosen` is the column that the setting names."""
    return _parsed(row, *_answer_cell(row, chosen))


def ground_truth_in(row: Row, chosen: str | None, needed: bool) -> object:
    """For a reward function: verl's column as it is. In another, a worked solution stands for its answer."""
    found = None if chosen else row.find(_GROUND_TRUTH)
    if found and needed and (usual := row.find(_USUAL)) and not isinstance(found[1], dict | list):
        _check_agreement(row, found, usual)
    found = found or (_answer_cell(row, chosen) if needed or chosen else row.find(ANSWERS))
    name, cell = found or ("", None)
    if needed and not isinstance(cell, str | list) and is_blank(cell):
        raise row.fault(f"the ground truth in '{name}' is empty. Fill it in, or delete the row.")
    if isinstance(cell, str):
        _check_answer(row, name, cell.strip())
    if plain(name).endswith("ground_truth") or not isinstance(cell, str):
        return row.restored(cell) if "." not in name and str(cell).startswith("{") else cell
    return marked_answer(cell) or cell


def agree(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two lists of references share an answer, however it is written."""
    return not set(first).isdisjoint(second) or any(_alike(*pair) for pair in product(first, second))


@lru_cache(maxsize=4096)
def _alike(one: str, other: str) -> bool:
    if normalised(one) == normalised(other) or same_value(one, other) or same_value(other, one):
        return True
    return all(re.fullmatch(r"[^\W\d][^\d=+^\\]{3,}", text) for text in (one, other)) and exact_match(
        one, [other]
    )


def _answer_cell(row: Row, chosen: str | None) -> tuple[str, object]:
    """The first column that holds an answer. All others that hold one must agree with it."""
    if chosen:
        return row.require((chosen,), key="answer")
    cells = row.find_all(ANSWERS)
    if any(name not in ("solution", "label") for name, _ in cells):
        cells = [(name, cell) for name, cell in cells if name != "solution" or not _is_working(cell)]
    filled = [(name, cell) for name, cell in cells if not is_blank(cell)]
    if not filled:
        return row.require((cells[0][0],) if cells else ANSWERS, key="answer")
    for other in filled[1:]:
        if other[0] != "solution":  # Beside a column of answers, a solution is the working.
            _check_agreement(row, filled[0], other)
    return filled[0]


def _is_working(solution: object) -> bool:
    """A solution that neither marks its answer nor is just the answer."""
    text = "\n".join(map(str, solution)) if isinstance(solution, list) else str(solution).strip()
    return marked_answer(text) is None and re.search(r"[\s=]", text) is not None


def _check_agreement(row: Row, first: tuple[str, object], second: tuple[str, object]) -> None:
    def references(name: str, cell: object) -> tuple[str, ...]:
        try:
            return _parsed(row, name, cell)
        except UserError:  # Then the two agree only if they are the same.
            return (str(cell),)

    if first[1] == second[1] or is_blank(first[1]) or is_blank(second[1]):
        return
    if not agree(references(*first), references(*second)):
        raise row.refusal(
            f"'{first[0]}' and '{second[0]}' disagree ({first[1]!r:.40} and {second[1]!r:.40}), and either "
            "could be the answer. Correct one, or choose with 'columns: {answer: NAME}'."
        )


def _parsed(row: Row, name: str, cell: object) -> tuple[str, ...]:
    if isinstance(cell, str) and re.match(r"""\{\s*["']target["']\s*:""", cell):
        cell = written_value(re.sub(r"array\((\[.*\]),\s*dtype=object\)", r"\1", cell, flags=re.S))
    if isinstance(cell, dict):
        if "target" not in cell:  # Search-R1's name for the list of answers
            raise row.fault(
                f"'{name}' holds a dict. Name its field with 'columns: {{answer: {name}.FIELD}}'."
            )
        cell = [] if is_blank(cell["target"]) else cell["target"]
    items = cell if isinstance(cell, list) else written_list(row, name, row.text(name, cell))
    if any(isinstance(text, str) and _MANGLED_LATEX.search(text) for text in [cell, *items]):
        raise row.fault(rf"'{name}' has a control character. In JSON, write \frac as \\frac.")
    texts = [row.text(name, item) for item in items if not is_blank(item)]
    if not texts:
        raise row.fault(f"'{name}' is empty. Fill it in, or delete the row.")
    if all(_PLACEHOLDER.fullmatch(text) or (row.delimiter and text in ("-", "?")) for text in texts):
        raise row.fault(
            f"'{name}' is {texts[0]}, which stands for no answer. Fill it in, or write "
            f"<answer>{texts[0]}</answer> if that is the answer."
        )
    return tuple(_final(row, name, text) for text in texts)


def written_list(row: Row, name: str, text: str) -> list[str]:
    """A list as JSON, Python or NumPy prints it. Under a singular name, [0, 1] is an interval."""
    plural = plain(name).endswith(("answers", "options"))
    item = _ITEM if plural else _QUOTED
    if re.fullmatch(rf"\[\s*(?:(?:{item})[\s,]*)*\]", text):
        try:
            return [_unquoted(found) for found in re.findall(item, text)]
        except (ValueError, SyntaxError):
            raise row.fault(f"'{name}' has a bad escape in its list. Double each backslash.") from None
    if plural and text.startswith("["):
        raise row.fault(f"""'{name}' is not a well-formed list. Write it as ["one", "two"].""")
    return [text]


def _unquoted(item: str) -> str:
    if item.startswith('"'):
        return str(json.loads(item))
    return str(ast.literal_eval(item)) if item.startswith("'") else item


def _final(row: Row, name: str, text: str) -> str:
    """A worked solution stands for the answer that it marks."""
    _check_answer(row, name, text)
    marked = marked_answer(text)
    answer = text if marked is None else marked
    if not answer or "\n" in answer or len(answer) > MAX_ANSWER_LENGTH or re.search("</?answer>", answer):
        raise row.fault(
            f"'{name}' should be one line of 1 to {MAX_ANSWER_LENGTH} characters. In a worked solution, "
            r"put the answer after ####, in <answer></answer> or in \boxed{}."
        )
    return _spreadsheet_number(row, answer) if row.delimiter and marked is None else answer


def _check_answer(row: Row, name: str, text: str) -> None:
    check_undamaged(row, name, text)
    if _MADE_A_DATE.fullmatch(text):
        raise row.fault(
            f"'{name}' is {text}, as a spreadsheet makes a date of a fraction such as 1/2. Type the answer "
            "again in a column of text, or write a date in words, as in 2 January."
        )


def check_undamaged(row: Row, name: str, text: str) -> None:
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise row.fault(f"'{name}' holds the spreadsheet error {text}. Put the text in its place.")
    if _MISSING.fullmatch(text):
        raise row.fault(
            f"'{name}' is {text}, which stands for a missing value. Fill it in, or delete the row."
        )


def _spreadsheet_number(row: Row, answer: str) -> str:
    """Undo a locale's way with numbers where that is certain, and refuse where it is not."""
    if re.fullmatch(r"-?\d{1,3}(\s\d{3})+([.,]\d+)?", answer):
        return re.sub(r"\s", "", answer).replace(",", ".")
    if re.fullmatch(r"\(\d+(\.\d+)?\)|\d+(\.\d+)?-", answer):
        raise row.fault(f"{answer} is ambiguous. Write {answer.strip('()-')} or -{answer.strip('()-')}.")
    if re.fullmatch(r"-?\d[.,]\d+E\+(1[1-9]|[2-9]\d)", answer):
        raise row.fault(f"{answer} is how a spreadsheet rounds a long number. Write out all of its digits.")
    could_be_thousands = re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", answer)
    decimal_comma = re.fullmatch(r"-?(\d+,\d+|[1-9]\d{0,2}(\.\d{3})+(,\d+)?)", answer)
    converted = answer.replace(".", "").replace(",", ".")
    if row.delimiter == ";":  # The mark of a locale with a decimal comma.
        if could_be_thousands:
            whole, decimal = re.sub("[.,]", "", answer), answer.replace(",", ".")
            raise row.fault(f"{answer} is ambiguous in a file with semicolons. Write {whole} or {decimal}0.")
        return converted if decimal_comma else answer
    if decimal_comma and "," in answer and not could_be_thousands:
        raise row.fault(
            f"{answer} is ambiguous. Write {converted}, or {answer.replace(',', ', ')} for a pair."
        )
    return answer
