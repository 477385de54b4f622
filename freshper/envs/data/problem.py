"""One question with its reference answers."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from PIL.Image import Image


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

    @cached_property
    def identity(self) -> str:
        """Equal for two statements of one problem, whatever their case and spacing."""
        picture = self.key or (hashlib.sha256(self.image().tobytes()).hexdigest() if self.image else "")
        said = [self.system, *chain(*self.history), self.question if self.bare is None else self.bare]
        return f"{' '.join(' '.join(said).lower().split())}\n{picture}"

    @cached_property
    def extras(self) -> tuple[str, ...]:
        """A digest of what it has beyond question, image and answers. Empty if there is nothing."""
        parts = [self.system, self.history, self.row, self.ground_truth]
        return (hashlib.sha256(as_json(parts).encode()).hexdigest(),) if any(parts) else ()


def as_json(value: object) -> str:
    """Parquet also holds bytes, dates and decimals."""
    return json.dumps(value, sort_keys=True, default=str)
