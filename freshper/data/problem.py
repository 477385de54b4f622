"""One question with its reference answers, and what makes two rows the same problem."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import chain

from PIL.Image import Image

_LOOK_ALIKES = {"'": "'`´ʼ‘’‚‛′", '"': '"“”„‟«»″', "-": "-−‐‑‒–—", ".": ".。"}  # noqa: RUF001
_NOT_ASCII = re.compile(r"[^\x00-\x5f\x61-\x7f]")  # with the backtick, which is also typed as an apostrophe
# A space beside a sign means nothing, but those of "3, 500" and "3 .5" part two numbers.
_IDLE_SPACE = re.compile(r" (?:(?=[-+*/=<>^×÷,;:?!()]|\.(?!\d))|(?<=[-+*/=<>^×÷;:?(] )|(?<=, )(?!\d{3}))")


@dataclass(frozen=True)
class Problem:
    question: str
    answers: tuple[str, ...]
    image: Callable[[], Image] | None = None
    key: str | None = None
    """Tells this picture from others without drawing it. Without a key, the pixels are hashed."""
    query: str | None = None
    """A search that finds the answer, for warm starts."""
    place: str = field(default="", compare=False)
    """The file and row, for messages."""
    system: str = ""
    history: tuple[tuple[str, str], ...] = ()
    """Exchanges of user and assistant that come before the question."""
    is_chat: bool = False
    """Whether its row gave it as a list of messages."""
    bare: str | None = None
    """The question less its template, so that rewording the template moves no problem to another split."""
    row: Mapping[str, object] | None = field(default=None, hash=False)
    """With `ground_truth`, what a user's reward function is given."""
    ground_truth: object = field(default=None, hash=False)
    pixels: str | None = None
    """A digest of what its image file shows, so that a picture which was saved twice is still one."""

    @property
    def asked(self) -> str:
        return self.question if self.bare is None else self.bare

    @cached_property
    def identity(self) -> str:
        """Equal for every spelling of one problem, under any system message."""
        messages = map(normalised, [*chain(*self.history), self.asked])
        return "\n".join([*messages, self.pixels or self._picture])

    @cached_property
    def sort_key(self) -> str:
        """Its hash orders the splits. Stored runs depend on it, so it must not follow `identity`."""
        said = " ".join([self.system, *chain(*self.history), self.asked])
        return f"{' '.join(said.lower().split())}\n{self._picture}"

    @cached_property
    def extras(self) -> tuple[str, ...]:
        """A digest of what it has beyond question, image and answers. Empty if there is nothing."""
        parts = [self.system, self.history, self.row, self.ground_truth]
        return (hashlib.sha256(as_json(parts).encode()).hexdigest(),) if any(parts) else ()

    @cached_property
    def _picture(self) -> str:
        return self.key or (hashlib.sha256(self.image().tobytes()).hexdigest() if self.image else "")


def by_identity(problems: Iterable[Problem]) -> dict[str, list[Problem]]:
    """The rows of each problem, in their order."""
    groups: dict[str, list[Problem]] = {}
    for problem in problems:
        groups.setdefault(problem.identity, []).append(problem)
    return groups


def normalised(text: str) -> str:
    """The same text whatever its case, spacing, Unicode form, kind of quotes and dashes, and closing mark.

    Signs that carry meaning stay: `x+1` is not `x-1`, `x²` is not `x2`, and `5!` is not `5`.
    """
    text = _IDLE_SPACE.sub("", " ".join(folded(text).split())).lstrip("¿¡ ")
    text = text.rstrip("?:")
    ends_a_sentence = text.endswith(".") and not text.endswith("..")
    if ends_a_sentence or (text.endswith("!") and len(text) > 2 and text[-3:-1].isalpha()):
        text = text[:-1]
    return text.rstrip()


def folded(text: str) -> str:
    """In lower case, with one form for each character. Spaces and line breaks are left as they are."""
    if text.isascii() and "`" not in text:
        return text.lower()
    plain = _NOT_ASCII.sub(lambda found: _plain_form(found[0]), text)
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", plain).casefold())


@cache
def _plain_form(character: str) -> str:
    if unicodedata.category(character) == "Cf":  # invisible, as a soft hyphen is
        return ""
    if unicodedata.decomposition(character).startswith(("<super>", "<sub>", "<fraction>", "<circle>")):
        return character
    for plain, alike in _LOOK_ALIKES.items():
        if character in alike:
            return plain
    compatible = unicodedata.normalize("NFKC", character)
    return character if compatible == character else "".join(map(_plain_form, compatible))


def as_json(value: object) -> str:
    """Parquet also holds bytes, dates and decimals."""
    return json.dumps(value, sort_keys=True, default=str)
