"""Cut a formula into numbers, names and signs. Any other character or word makes it unreadable."""

import re
from fractions import Fraction
from typing import Any

from freshper.envs.grading.words import RESERVED

Tree = tuple[Any, ...]
"""A kind and its parts, such as ("+", ("number", "1"), ("name", "x"))."""

UNION = "\N{UNION}"
FUNCTIONS = {"sin", "cos", "tan", "cot", "sec", "csc", "sinh", "cosh", "tanh", "arcsin", "arccos", "arctan"}
FUNCTIONS |= {"exp", "ln", "log", "abs"}
_CONSTANTS = {"pi": "pi", "e": "E", "i": "I", "∞": "oo", "inf": "oo", "infinity": "oo"}
_GREEK = "alpha|beta|gamma|delta|epsilon|theta|lambda|mu|nu|rho|sigma|tau|phi|psi|omega"
_TOKEN = re.compile(
    rf"""\s*(?:
      (?P<repeating> \d*\.\d*)\\overline\{{(?P<period>\d+)\}}
    | (?P<number> (?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{{1,3}}(?!\d))?)
    | (?P<name> ^[A-Za-z]\([\w ,]*\)(?=\ ?=) | ∠\ ?\w+ | [A-Z]{{2,4}}(?![a-z])
        | (?:[A-Za-z]|\\(?:{_GREEK})\ ?)_(?:\w|\{{[^{{}}]*\}}) | \\(?:{_GREEK})(?![a-z]))
    | \\(?P<matrix> begin|end)\{{[pb]matrix\}}
    | (?P<word> \\?[A-Za-z]+ | ∞)
    | (?P<sign> \\[{{}}\\] | [-+±*/^_!°%=<>≤≥≠∈{UNION}:,&|(){{}}\[\]⌊⌋⌈⌉])
    )""",
    re.VERBOSE,
)


class Unreadable(Exception):
    """Some part of the text is unknown, or can be read in two ways."""


def tokens(text: str) -> list[Tree]:
    text = re.sub(r"\\frac ?(\d) ?(\d)", r"\\frac{\1}{\2}", text).replace("·", "*").strip()
    if re.fullmatch("[A-Za-z ]{2,}", text) and _is_phrase(text):
        raise Unreadable
    found: list[Tree] = []
    position = 0
    while position < len(text):
        if not (token := _TOKEN.match(text, position)):
            raise Unreadable
        found += _meaning(token)
        position = token.end()
    return found


def _meaning(token: re.Match[str]) -> list[Tree]:
    if token["period"]:
        head, period = token["repeating"], token["period"]
        tail = Fraction(int(period), (10 ** len(period) - 1) * 10 ** len(head.partition(".")[2]))
        return [("number", str(Fraction(f"0{head}0") + tail))]
    if token["number"]:
        return [("number", token["number"])]
    if token["name"]:
        return [("name", re.sub("[ {}]", "", token["name"]))]
    return _word(token["word"]) if token["word"] else [(token["matrix"] or token["sign"],)]


def _word(text: str) -> list[Tree]:
    word = text.removeprefix("\\")
    if word in _CONSTANTS:
        return [("constant", _CONSTANTS[word])]
    if word in FUNCTIONS | {"sqrt", "frac", "binom"}:
        return [(word,)]
    if len(text) == 1:
        return [("name", text)]
    # Letters side by side are a product only where they can hardly be a word.
    unwordly = len(word) == 2 or list(word) == sorted(word) or not re.search("[aeiou]", word)
    if word == text and len(word) <= 3 and unwordly and word.lower() not in RESERVED:
        return [token for letter in word for token in _word(letter)]
    raise Unreadable


def _is_phrase(letters: str) -> bool:
    """With no number or sign beside them, letters keep their order, unless they are like `ab` or `yx`."""
    if not (FUNCTIONS | {"sqrt", "pi", "inf", "infinity"}).isdisjoint(letters.split()):
        return False
    return not (set(letters) <= set("xyz ") or (letters.isalpha() and list(letters) == sorted(letters)))
