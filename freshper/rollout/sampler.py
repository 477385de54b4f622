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
    """Instead of the sampler's own, for all requests of a batch; 0 is greedy."""


@dataclass(frozen=True)
class Completion:
    tokens: list[int]
    """With the stop token or string, unless `max_tokens` cut the reply short."""
    logprobs: list[float]


class RunningBatch(Protocol):
    """Requests join it and leave it one by one. An episode has one request at a time."""

    def add(self, request: Request) -> None: ...

    def advance(self) -> dict[int, Completion]:
        """A forward pass or a few, while a request is under way. Returns the ended replies, by episode."""

    def forget(self, episode: int) -> None:
        """It is over, and another may take its place."""


class Sampler(Protocol):
    def running_batch(self, episodes: int) -> AbstractContextManager[RunningBatch]:
        """With room for so many at once."""

    def load_weights(self, weights: Weights) -> None:
        """Between two batches: wake up, take the weights and clear every cache."""

    def sleep(self) -> None:
        """Give memory back until the next `load_weights`."""

    def close(self) -> None:
        """Let go of the process group, which may close it. Nothing is sampled after this."""


def generate(batch: RunningBatch, requests: Sequence[Request]) -> list[Completion]:
    """The replies to these requests, from a batch that has no others under way."""
    for request in requests:
        batch.add(request)
    replies: dict[int, Completion] = {}
    while len(replies) < len(requests):
        replies |= batch.advance()
    return [replies[request.episode] for request in requests]
