"""Bring LaTeX, Unicode and plain text to one spelling, in which the value is the same."""

import re
import unicodedata
from functools import lru_cache
from typing import Any

# Each sign, and then its other spellings.
_SIGNS = r"""
    · \cdot \times × ⋅; / \div ÷ ⁄; - − –; ± \pm; ≤ \le \leq \leqslant <=; ≥ \ge \geq \geqslant >=;
    ≠ \ne \neq !=; < \lt; > \gt; ∈ \in; ∪ \cup; ∞ \infty; ∠ \angle; ( \langle; ) \rangle; % \%; ° \degree;
    | \vert \lvert \rvert; ⌊ \lfloor; ⌋ \rfloor; ⌈ \lceil; ⌉ \rceil; \{\} \emptyset \varnothing ∅;
    \frac \dfrac \tfrac \cfrac; \binom \dbinom \tbinom
"""  # noqa: RUF001
_SIGN_FOR = {other: sign for sign, *others in map(str.split, _SIGNS.split(";")) for other in others}
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
_REWRITES: list[tuple[str, Any]] = [
    ("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺]+", lambda power: f"^{{{power[0].translate(_SUPERSCRIPTS)}}}"),
    ("[¼-¾⅐-⅞]", lambda fraction: " " + unicodedata.normalize("NFKC", fraction[0])),
    ("[α-ω]", lambda letter: rf"\{unicodedata.name(letter[0]).split()[-1].lower().replace('md', 'mbd')} "),
    (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![A-Za-z])|\bm\s*(?=\\angle)", ""),
    (r"\\[A-Za-z]+|\\%|[<>!]=|[^ -~]", lambda found: _SIGN_FOR.get(found[0], found[0])),
    (r"\^\s*(?:\\circ|\{\s*\\circ\s*\})", "°"),
    ("√", r" \\sqrt "),
    (r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox|operatorname)\s*\{([^{}]*)\}", r" \1 "),
    (r"(?<=\d)(?:\{,\}|,\\!\s*|\\,)(?=\d{3}(?!\d))", ""),
    (r"(\\\\)|\\[ ,;:!()\[\]]|\\q?quad(?![a-z])|(?<=\d)~|~(?=\s*[A-Za-z])", r"\1 "),
    (r"(?<![\w.^])[1-9]\d{0,2}(?:\s+\d{3})+(?![\d/^])", lambda number: "".join(number[0].split())),
    (r"(?<=\d)_\s*\{\s*(\d+)\s*\}", r"_\1"),
    (r"\*\*", "^"),
    (r"(?<=\d)\s*x\s*(?=10\s*\^)", "*"),
]


@lru_cache(maxsize=4096)  # a reference comes again with every reply
def plain(text: str) -> str:
    """Without what only serves the look: fonts, spacing, maths delimiters and a closing full stop."""
    text = re.sub(r"(?<![\w)}])\*\*(\S.*?)\*\*(?![\w(])", r" \1 ", text)  # Markdown's bold
    if len(re.findall(r"(?<!\\)\$", text)) % 2 == 0:  # An odd one is a dollar sign.
        text = re.sub(r"(?<!\\)\$", " ", text)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return re.sub(r"(?<!\.)\.$", "", " ".join(text.replace(r"\$", "$").split())).strip()


def pieces(text: str) -> list[str]:
    """A `plain` text less its spacing and the case of its words. In a formula, R is not r."""
    found = re.findall(r"\\[A-Za-z]+|[^\W\d_]+|[\d.,]*\d|\S", re.sub(r"^\((\w)\)$", r"\1", text))
    return [p.casefold() if p.isalpha() and (len(p) > 1 or len(found) == 1) else p for p in found]
