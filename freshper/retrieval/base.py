"""What every retriever offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from freshper.envs import checks


@dataclass(frozen=True)
class Passage:
    id: str
    contents: str


def whole_passage(passage: Passage) -> Passage:
    """For `checks.checked`."""
    checks.text(passage.contents, f"the contents of passage {passage.id!r:.60}")
    if not isinstance(passage.id, str | int):
        checks.refuse("a passage's id", passage.id, "a string")
    return passage


class Retriever(Protocol):
    def search(self, queries: Sequence[str], top_k: int) -> list[list[Passage]]:
        """At most `top_k` passages for each query, best first."""

    def prepare(self) -> dict[str, str]:
        """Check that searches will work, and return a fingerprint of each part."""
