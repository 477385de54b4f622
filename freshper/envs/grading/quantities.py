"""Compare mathematical answers: numbers here, anything else through math-verify."""

import re
from fractions import Fraction
from functools import lru_cache

from freshper.envs.grading.symbolic import equivalent

MAX_ANSWER_LENGTH = 500
DECIMAL_PLACES = 6

_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\(?:text|textbf|mathrm|mathbf)\s*\{([^{}]*)\}", r" \1 "),
        (r"\^\s*(?:\\circ|\{\s*\\circ\s*\})|\\?[$%]|[°€£]|\\[!,()\[\]]|\*\*", ""),
        (r"(?<![\d\s])\s*\\[dt]?frac\s*\{(\d+)\}\s*\{(\d+)\}", r"\1/\2"),
        (r"\{,\}", ","),
        (r"\\[ ;]", " "),
        ("−", "-"),
    ]
]
_NUMBER = r"(?P<value>[-+]?(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{1,3})?)"
_RATIO = rf"{_NUMBER}(?:\s*/\s*(?P<divisor>0*[1-9]\d*))?"
_LEAD_IN = r"(?:.*(?<![<>!])=\s*|[A-Za-z][A-Za-z ,:']*\s)"
_UNIT = r"(?:\s*(?!(?:pi|hundred|thousand|[mb]illion)\b)(?:[A-Za-z]{2}[A-Za-z /]*|[mg])(?:\^?[²³]|\^[23])?)"
_BARE_NUMBER = re.compile(rf"{_RATIO}\.?")
_WORDED_NUMBER = re.compile(rf"{_LEAD_IN}?{_RATIO}{_UNIT}?\s*\.?")
_NOTATION = re.compile(r"[\\^√]|sqrt")
_POWER_TOWER = re.compile(r"(?:\^[\s{(]*\w+\s*){3}")


def same_value(answer: str, reference: str) -> bool:
    """Whether `answer` states the value of `reference`. Safe in any thread, and bounded in time."""
    if answer.strip() == reference.strip():
        return True
    if max(len(answer), len(reference)) > MAX_ANSWER_LENGTH:
        return False
    wanted = _number(reference, _BARE_NUMBER)
    if wanted is not None:
        given = _number(answer, _WORDED_NUMBER)
        if given is not None:
            return given == wanted or round(given, DECIMAL_PLACES) == round(wanted, DECIMAL_PLACES) != 0
        if not _NOTATION.search(answer) or _POWER_TOWER.search(answer):
            return False
    return equivalent(answer, reference)


@lru_cache(maxsize=4096)
def _number(text: str, form: re.Pattern[str]) -> Fraction | None:
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    match = form.fullmatch(" ".join(text.split()))
    return Fraction(match["value"].replace(",", "")) / int(match["divisor"] or 1) if match else None
