"""Compare answers that are text: short phrases, and the options of a multiple choice."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from string import punctuation

from freshper.grading.spelling import pieces, plain

_CHOICE = re.compile(
    r"(?i:option |choice )?\(? ?([A-J]|[a-j](?=\)?$))(?: ?\)[.:]?|[.:]| -(?= [a-z]{3})|(?= \([a-z]{3}|$))"
    r"(?:(?: |(?<=:)(?=[a-z]{3}))(?![-+·*/^=] )(.+))?"
)
_SECOND_GUESS = re.compile(r"\b(?:[B-J]|A(?! \w)|(?i:or|not?|maybe|perhaps|wrong|incorrect))\b|\?")


def chooses(answer: str, reference: str, question: str) -> bool:
    """Whether a `plain` answer picks the reference's option, as `B)` and `copper` pick `B: copper`."""
    if not (wanted := _CHOICE.fullmatch(reference)):
        return False
    letter, option = wanted[1].upper(), wanted[2] or ""
    options = dict(re.findall(r"(?<!\w)([A-J]) ?[).:]+ (?=(.{1,500}))", plain(question)))
    listed = options.get(letter, "") if {"A", "B"} <= options.keys() else ""
    if not listed and (reference[1:2] == "." or _SECOND_GUESS.search(option)):  # E. coli, or (A) and (C)
        return False
    if not (given := _CHOICE.fullmatch(answer)):
        return bool(option) and pieces(answer) == pieces(option)
    said = pieces((given[2] or "").strip("()"))
    if said and (known := pieces(option or listed)):  # What follows the letter must not contradict it.
        return given[1] == letter and said == known[: len(said)]
    return given[1].upper() == letter and not _SECOND_GUESS.search(given[2] or "")


def exact_match(answer: str, references: Iterable[str]) -> bool:
    """Equal to a reference but for case, punctuation, articles and spacing."""
    return any(given == wanted for given, wanted in _comparable(answer, references))


def lenient_match(answer: str, references: Iterable[str]) -> bool:
    """Either string lies inside the other, as the paper's scorer has it."""
    return any(one and (one in other or other in one) for one, other in _comparable(answer, references))


def _comparable(answer: str, references: Iterable[str]) -> Iterator[tuple[str, str]]:
    given = _normalised(answer)
    for reference in references:
        wanted = _normalised(reference)
        # A reference such as "*" would otherwise match every answer that is only punctuation.
        yield (given, wanted) if wanted else (answer.strip().lower(), reference.strip().lower())


def _normalised(text: str) -> str:
    text = unicodedata.normalize("NFC", text).lower()
    kept = (sign for sign in text if sign not in punctuation and unicodedata.category(sign)[0] != "P")
    return " ".join(word for word in "".join(kept).split() if word not in ("a", "an", "the"))
