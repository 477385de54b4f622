"""Compare short free-text answers."""

import unicodedata
from collections.abc import Iterable, Iterator
from string import punctuation

ARTICLES = {"a", "an", "the"}


def exact_match(answer: str, references: Iterable[str]) -> bool:
    """Equal to a reference but for case, punctuation, articles and spacing."""
    return any(given == wanted for given, wanted in _comparable(answer, references))


def lenient_match(answer: str, references: Iterable[str]) -> bool:
    """Either string lies inside the other, as the paper's scorer has it."""
    return any(
        bool(given) and (given in wanted or wanted in given)
        for given, wanted in _comparable(answer, references)
    )


def _comparable(answer: str, references: Iterable[str]) -> Iterator[tuple[str, str]]:
    given = _normalised(answer)
    for reference in references:
        wanted = _normalised(reference)
        # A reference such as "*" would otherwise match every answer that is only punctuation.
        yield (given, wanted) if wanted else (answer.strip().lower(), reference.strip().lower())


def _normalised(text: str) -> str:
    kept = (
        character
        for character in unicodedata.normalize("NFC", text).lower()
        if character not in punctuation and not unicodedata.category(character).startswith("P")
    )
    return " ".join(word for word in "".join(kept).split() if word not in ARTICLES)
