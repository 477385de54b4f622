"""Compares answers that are text: short phrases, and the options of a multiple choice."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from string import punctuation

from freshper.grading.spelling import normalise_notation, text_tokens

_CHOICE = re.compile(
    r"""(?i:option\ |choice\ )? \(?\ ?
        (?P<letter> [A-J] | [a-j](?=\)?$))          # A small letter counts only if it stands alone.
        (?: \ ?\)[.:]? | [.:] | \ -(?=\ [a-z]{3}) | (?=\ \([a-z]{3}|$))     # what closes the letter
        (?: (?:\ |(?<=:)(?=[a-z]{3}))
            (?![-+·*/^=]\ )                         # In "(A) + 1" the letter is a variable.
            (?P<text>.+))?
    """,
    re.VERBOSE,
)
_OPTION_IN_QUESTION = re.compile(r"(?<!\w)([A-J]) ?[).:]+ (?=(.{1,500}))")  # a letter, and all that follows
_HEDGE = re.compile(r"\b(?:[B-J]|A(?! \w)|(?i:or|not?|maybe|perhaps|wrong|incorrect))\b|\?")


def picks_option(answer: str, reference: str, question: str) -> bool:
    """Return whether a normalised answer picks the reference's option, as `B)` picks `B: copper`."""
    wanted = _CHOICE.fullmatch(reference)
    if not wanted:
        return False
    letter = wanted["letter"].upper()
    reference_text = wanted["text"] or ""
    options = dict(_OPTION_IN_QUESTION.findall(normalise_notation(question)))
    question_text = options.get(letter, "") if "A" in options and "B" in options else ""
    may_be_no_choice = reference[1:2] == "." or _HEDGE.search(reference_text)  # E. coli, or (A) and (C)
    if may_be_no_choice and not question_text:
        return False

    given = _CHOICE.fullmatch(answer)
    if not given:
        return bool(reference_text) and text_tokens(answer) == text_tokens(reference_text)
    given_text = given["text"] or ""
    given_tokens = text_tokens(given_text.strip("()"))
    option_tokens = text_tokens(reference_text or question_text)
    if given_tokens and option_tokens:  # What follows the letter must not contradict it.
        return given["letter"] == letter and given_tokens == option_tokens[: len(given_tokens)]
    return given["letter"].upper() == letter and not _HEDGE.search(given_text)


def exact_match(answer: str, references: Iterable[str]) -> bool:
    """Return whether the answer equals a reference but for case, punctuation, articles and spacing."""
    return any(given == wanted for given, wanted in _comparable(answer, references))


def lenient_match(answer: str, references: Iterable[str]) -> bool:
    """Return whether the answer lies inside a reference or a reference inside it, as the paper scores it."""
    pairs = _comparable(answer, references)
    return any(given and (given in wanted or wanted in given) for given, wanted in pairs)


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
