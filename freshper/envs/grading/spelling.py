"""Bring LaTeX, Unicode and plain text to one spelling, in which the value is the same."""

import re
import unicodedata
from functools import lru_cache

_SIGNS = {
    "·": r"\\cdot|\\times|[×⋅]",
    "/": r"\\div|[÷\u2044]",
    "-": "[−–]",
    "±": r"\\pm",
    "≤": r"\\leq?(?:slant)?|<=",
    "≥": r"\\geq?(?:slant)?|>=",
    "≠": r"\\neq?|!=",
    "<": r"\\lt",
    ">": r"\\gt",
    "∈": r"\\in",
    "\N{UNION}": r"\\cup",
    "∞": r"\\infty",
    "∠": r"(?:\bm\s*)?\\angle",
    "(": r"\\langle",
    ")": r"\\rangle",
    "|": r"\\[lr]?vert",
    "⌊": r"\\lfloor",
    "⌋": r"\\rfloor",
    "⌈": r"\\lceil",
    "⌉": r"\\rceil",
    "%": r"\\%",
    "°": r"\^\s*(?:\\circ|\{\s*\\circ\s*\})|\\degree",
    r" \\frac": r"\\[dtc]frac",
    r" \\binom": r"\\[dt]binom",
    r" \\sqrt ": "√",
    r"\\{\\}": r"\\emptyset|\\varnothing|∅",
    "": r"\\left|\\right|\\[bB]igg?[lr]?|\\displaystyle",
    " ": r"\\q?quad",
}
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
_REWRITES = [
    # A command's name ends with its letters: \in is no part of \infty.
    *((rf"(?:{signs})(?!(?<=[a-z])[A-Za-z])", sign) for sign, signs in _SIGNS.items()),
    (r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox|operatorname)\s*\{([^{}]*)\}", r" \1 "),
    (r"(?<=\d)(?:\{,\}|,\\!\s*|\\,)(?=\d{3}(?!\d))", ""),
    (r"(\\\\)|\\[ ,;:!()\[\]]|~(?=\s*[A-Za-z])", r"\1 "),
    (r"\*\*", "^"),
    (r"(?<=\d)\s*x\s*(?=10\s*\^)", "*"),
]


@lru_cache(maxsize=4096)  # a reference comes again with every reply
def plain(text: str) -> str:
    """Without what only serves the look: fonts, spacing, maths delimiters and a closing full stop."""
    text = re.sub(r"(?<![\w)}])\*\*(\S.*?)\*\*(?![\w(])", r" \1 ", text)  # Markdown's bold
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺]+", lambda power: f"^{{{power[0].translate(_SUPERSCRIPTS)}}}", text)
    text = re.sub("[¼-¾⅐-⅞]", lambda fraction: " " + unicodedata.normalize("NFKC", fraction[0]), text)
    text = re.sub("[α-ω]", _greek, text)
    if len(re.findall(r"(?<!\\)\$", text)) % 2 == 0:  # An odd one is a dollar sign.
        text = re.sub(r"(?<!\\)\$", " ", text)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return re.sub(r"(?<!\.)\.$", "", " ".join(text.replace(r"\$", "$").split())).strip()


def same_text(one: str, other: str) -> bool:
    """For two `plain` texts: equal but for spacing and the case of words. In a formula, R is not r."""
    return bool(one) and _pieces(one) == _pieces(other)


def _pieces(text: str) -> list[str]:
    pieces = re.findall(r"\\[A-Za-z]+|[^\W\d_]+|[\d.,]*\d|\S", re.sub(r"^\((\w)\)$", r"\1", text))
    return [p.casefold() if p.isalpha() and (len(p) > 1 or len(pieces) == 1) else p for p in pieces]


def _greek(letter: re.Match[str]) -> str:
    name = unicodedata.name(letter[0]).split()[-1].lower().replace("lamda", "lambda")
    return rf"\{name} "
