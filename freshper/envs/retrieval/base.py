"""What every retriever offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Passage:
    id: str
    contents: str


class Retriever(Protocol):
    def search(self, queries: Sequence[str], top_k: int) -> list[list[Passage]]:
        """At most `top_k` passages for each query, best first."""

    def prepare(self) -> dict[str, str]:
        """Check that searches will work, and return a fingerprint of each part."""
