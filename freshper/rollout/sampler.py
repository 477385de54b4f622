"""What the collector asks of a sampling engine."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

Weights = Iterable[tuple[str, Tensor]]


@dataclass(frozen=True)
class Request:
    episode: int
    """Never reused. An episode's next request extends its last one and the reply to it."""
    tokens: Sequence[int]
    images: Sequence[bytes]
    max_tokens: int
    seed: int
    temperature: float | None = None
    """Instead of the sampler's own, for all requests of a call; 0 is greedy."""


@dataclass(frozen=True)
class Completion:
    tokens: list[int]
    """With the stop token or string, unless `max_tokens` cut the reply short."""
    logprobs: list[float]


class RunningBatch(Protocol):
    """Requests join it and leave it one by one. An episode has one request at a time."""

    def add(self, request: Request) -> None: ...

    def advance(self) -> dict[int, Completion]:
        """One forward pass, while a request is under way. Returns the replies that it ended, by episode."""

    def forget(self, episode: int) -> None:
        """It is over, and another may take its place."""


class Sampler(Protocol):
    def generate(self, requests: Sequence[Request]) -> list[Completion]: ...

    def running_batch(self, episodes: int) -> AbstractContextManager[RunningBatch]:
        """With room for so many at once."""

    def load_weights(self, weights: Weights) -> None:
        """Wake up, take the weights and clear every cache."""

    def sleep(self) -> None:
        """Give memory back until the next `load_weights`."""

    def close(self) -> None:
        """Let go of the process group, which may close it. Nothing is sampled after this."""
