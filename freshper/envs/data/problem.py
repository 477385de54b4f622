"""One question with its reference answers."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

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

    @cached_property
    def identity(self) -> str:
        """Equal for two statements of one problem, whatever their case and spacing."""
        picture = self.key or (hashlib.sha256(self.image().tobytes()).hexdigest() if self.image else "")
        return f"{' '.join(self.question.lower().split())}\n{picture}"
