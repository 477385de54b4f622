"""The reference answers in a row."""

import ast
import json
import re

from freshper.envs.data.marks import marked_answer
from freshper.envs.data.row import Row, is_blank, plain
from freshper.envs.grading import MAX_ANSWER_LENGTH
from freshper.errors import UserError

_USUAL = ("answer", "answers", "golden_answers")
_GROUND_TRUTH = ("reward_model.ground_truth", "ground_truth")
_DEFINITE = (*_GROUND_TRUTH, "final_answer")
ANSWERS = (*_USUAL, "solution", *_DEFINITE, "label")
_CHOOSE = "Choose with 'columns: {answer: NAME}'."

_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_ITEM = rf"{_QUOTED}|-?\d+(?:\.\d+)?(?![\d.])"
_MANGLED_LATEX = re.compile("\boxed|\frac|\text|\times")  # Not raw: these are what JSON makes of them.
_SPREADSHEET_ERROR = re.compile(r"#+|#(N/A|NAME\?|[A-Z/0]+!)")


def answers_in(row: Row, chosen: str | None = None) -> tuple[str, ...]:
    """`chosen` is the column that the setting names."""
    return _parsed(row, *_answer_cell(row, chosen))


def ground_truth_in(row: Row, chosen: str | None, needed: bool) -> object:
    """For a reward function: verl's column as it is. In another, a worked solution stands for its answer."""
    found = None if chosen else row.find(_GROUND_TRUTH)
    found = found or (_answer_cell(row, chosen) if needed or chosen else row.find(ANSWERS))
    name, cell = found or ("", None)
    if plain(name).endswith("ground_truth") or not isinstance(cell, str):
        return row.restored(cell) if "." not in name and str(cell).startswith("{") else cell
    return marked_answer(cell) or cell


def _answer_cell(row: Row, chosen: str | None) -> tuple[str, object]:
    """The preferred column. Another that disagrees with it is an error if it is as likely to be meant."""
    if chosen:
        return row.require((chosen,), key="answer")
    cells = row.find_all(ANSWERS)
    if any(name in _DEFINITE for name, _ in cells):
        cells = [(name, cell) for name, cell in cells if name != "solution" or _has_answer(cell)]
    name, cell = row.require((cells[0][0],) if cells else ANSWERS, key="answer")
    for other, value in cells[1:]:
        # Beside a column of answers, a solution is the working.
        if (
            other == "solution"
            or is_blank(value)
            or _spellings(row, name, cell) & _spellings(row, other, value)
        ):
            continue
        if other in _DEFINITE and name not in _USUAL:
            raise row.fault(f"'{name}' and '{other}' disagree, and either could be the answer. {_CHOOSE}")
        row.doubt(f"'{name}' is taken as the answer, though '{other}' disagrees. {_CHOOSE}")
    return name, cell


def _has_answer(solution: object) -> bool:
    text = str(solution).strip()
    is_prose = "\n" in text or len(re.findall(r"(?<![\\\w])[^\W\d]{2,}", text)) > 2
    return not is_blank(solution) and (marked_answer(text) is not None or not is_prose)


def _spellings(row: Row, name: str, cell: object) -> set[str]:
    try:
        answers = _parsed(row, name, cell)
    except UserError:  # Then the two agree only if they are the same.
        answers = (str(cell),)
    return {re.sub(r"[\s$]|(?<=\\)[dt](?=frac)|,(?=\d{3})|\.0*$", "", answer.lower()) for answer in answers}


def _parsed(row: Row, name: str, cell: object) -> tuple[str, ...]:
    items = cell if isinstance(cell, list) else _written_list(row, name, row.text(name, cell))
    if any(isinstance(text, str) and _MANGLED_LATEX.search(text) for text in [cell, *items]):
        raise row.fault(rf"'{name}' has a control character. In JSON, write \frac as \\frac.")
    answers = tuple(_final(row, name, row.text(name, item)) for item in items if not is_blank(item))
    if not answers:
        raise row.fault(f"'{name}' is empty. Fill it in, or delete the row.")
    return answers


def _written_list(row: Row, name: str, text: str) -> list[str]:
    """A list as JSON, Python or NumPy prints it. Under a singular name, [0, 1] is an interval."""
    plural = plain(name).endswith("answers")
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
    if _SPREADSHEET_ERROR.fullmatch(text) and text != "#":
        raise row.fault(f"'{name}' holds the spreadsheet error {text}. Put the answer in its place.")
    marked = marked_answer(text)
    answer = text if marked is None else marked
    if not answer or "\n" in answer or len(answer) > MAX_ANSWER_LENGTH or re.search("</?answer>", answer):
        raise row.fault(
            f"'{name}' should be one line of 1 to {MAX_ANSWER_LENGTH} characters. In a worked solution, "
            r"put the answer after ####, in <answer></answer> or in \boxed{}."
        )
    return _spreadsheet_number(row, answer) if row.delimiter and marked is None else answer


def _spreadsheet_number(row: Row, answer: str) -> str:
    """Undo a locale's way with numbers where that is certain, and refuse where it is not."""
    if re.fullmatch(r"-?\d{1,3}(\s\d{3})+([.,]\d+)?", answer):
        return re.sub(r"\s", "", answer).replace(",", ".")
    if re.fullmatch(r"\(\d+(\.\d+)?\)|\d+(\.\d+)?-", answer):
        raise row.fault(f"{answer} is ambiguous. Write {answer.strip('()-')} or -{answer.strip('()-')}.")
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
