"""The reference answers in a row."""

import ast
import json
import re

from freshper.envs.data.row import Row, is_blank
from freshper.envs.grading import MAX_ANSWER_LENGTH, final_answer

ANSWERS = ("answer", "answers", "golden_answers", "solution")

_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_ITEM = rf"{_QUOTED}|-?\d+(?:\.\d+)?(?![\d.])"
_MANGLED_LATEX = re.compile("\boxed|\frac|\text|\times")  # Not raw: these are what JSON makes of them.
_SPREADSHEET_ERROR = re.compile(r"#+|#(N/A|NAME\?|[A-Z/0]+!)")


def answers_in(row: Row) -> tuple[str, ...]:
    name, cell = row.require(ANSWERS)
    items = cell if isinstance(cell, list) else _written_list(row, name, row.text(name, cell))
    if any(isinstance(text, str) and _MANGLED_LATEX.search(text) for text in [cell, *items]):
        raise row.fault(rf"'{name}' has a control character. In JSON, write \frac as \\frac.")
    answers = tuple(_final(row, name, row.text(name, item)) for item in items if not is_blank(item))
    if not answers:
        raise row.fault(f"'{name}' is empty. Fill it in, or delete the row.")
    return answers


def _written_list(row: Row, name: str, text: str) -> list[str]:
    """A list as JSON, Python or NumPy prints it. Under a singular name, [0, 1] is an interval."""
    plural = name.endswith("answers")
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
    marked = text.rpartition("####")[2].strip() if "####" in text else final_answer(text)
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
