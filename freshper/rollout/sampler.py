"""What the collector asks of a sampler, and where a reply ends."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import NamedTuple, Protocol

from torch import Tensor

from freshper.rollout.chat import Chat, Prompt
from freshper.rollout.drafts import END_THINK, THINK

Weights = Iterable[tuple[str, Tensor]]
_ANSWER_TAGS = ("</answer>", "</search>")  # graders pass over these inside a draft


@dataclass(frozen=True)
class Request:
    episode: int
    """This id is never reused. An episode's next request extends its last one and the reply to it."""
    tokens: Sequence[int]
    images: Sequence[bytes]
    max_tokens: int
    seed: int
    temperature: float | None = None
    """This replaces the sampler's own, and 0 is greedy. All requests of a batch must have the same."""


@dataclass(frozen=True)
class Completion:
    tokens: list[int]
    """These end with the stop token or string, unless `max_tokens` cut the reply short."""
    logprobs: list[float]


class RunningBatch(Protocol):
    """A batch that requests join and leave one by one. An episode has one request at a time."""

    def add(self, request: Request) -> None: ...

    def advance(self) -> dict[int, Completion]:
        """Run one forward pass or a few, and return the replies that ended, by episode.

        At least one request must be under way.
        """

    def forget(self, episode: int) -> None:
        """Free the cache of an episode that is over, so that another may take its place."""


class Sampler(Protocol):
    def running_batch(self, episodes: int) -> AbstractContextManager[RunningBatch]:
        """Open a batch with room for so many episodes at once."""

    def load_weights(self, weights: Weights) -> None:
        """Wake up, take new weights or a new adapter, and clear every cache. No batch may be open."""

    def sleep(self) -> None:
        """Give memory back until the next `load_weights`."""

    def close(self) -> None:
        """Let go of the process group, which may close it. Nothing is sampled after this."""


def generate(batch: RunningBatch, requests: Sequence[Request]) -> list[Completion]:
    """Return the replies to these requests, from a batch that has no others under way."""
    for request in requests:
        batch.add(request)
    replies: dict[int, Completion] = {}
    while len(replies) < len(requests):
        replies |= batch.advance()
    return [replies[request.episode] for request in requests]


class Reply(NamedTuple):
    completion: Completion
    text: str  # as the environment gets it
    has_ended: bool  # at a stop token, or at a stop string that counts


class Stopping:
    """The rules for where a reply ends.

    A sampler pauses wherever `ends` says so. The collector then calls `cut`, which sees the whole reply, and
    so knows whether a stop string counts or stands inside a draft.
    """

    def __init__(self, chat: Chat, strings: Sequence[str]) -> None:
        self.tokens = chat.stop_tokens
        self.strings = list(strings)
        self._chat = chat
        self._patterns = {string: _pattern_for(string) for string in strings}
        # At worst, each byte of a stop string is a token.
        self._lookback = max((len(string.encode()) for string in strings), default=0) + 1
        # A token that holds only a part of a character decodes to the replacement character.
        self._last_characters = {string[-1] for string in strings} | {"\N{REPLACEMENT CHARACTER}"}
        # A token is decoded twice over, since some tokenizers drop a text's first space.
        self._text_of = cache(lambda token: chat.text([token, token]))

    def ends(self, reply: Sequence[int]) -> bool:
        """Return whether a reply's last token is a stop token, or completes a stop string."""
        if reply[-1] in self.tokens:
            return True
        if self._last_characters.isdisjoint(self._text_of(reply[-1])):  # so most tokens need no decoding
            return False
        visible = filter(self._text_of, reversed(reply))
        tail = self._chat.text(list(islice(visible, self._lookback))[::-1])
        return any(string in tail for string in self.strings)

    def cut(self, prompt: Prompt, completion: Completion) -> Reply:
        """Cut the text after the first stop string that counts, and the tokens after the one that ends it."""
        tokens = completion.tokens
        text = self._chat.read(prompt, tokens)
        end = self._first_stop(text)
        if end is None:
            return Reply(completion, text, has_ended=tokens[-1] in self.tokens)

        def has_stopped(count: int) -> bool:
            return self._first_stop(self._chat.read(prompt, tokens[:count])) is not None

        if has_stopped(len(tokens) - 1):  # which is rare, since samplers pause at a stop string
            count = bisect_left(range(len(tokens)), True, key=has_stopped)
            completion = Completion(tokens[:count], completion.logprobs[:count])
        return Reply(completion, text[:end], has_ended=True)

    def _first_stop(self, text: str) -> int | None:
        """Return the index after the first stop string that counts, or None if there is none."""
        ends = []
        for string, pattern in self._patterns.items():
            in_draft = False
            for match in pattern.finditer(text):
                if match[0] != string:
                    in_draft = match[0] == THINK
                elif not in_draft:
                    ends.append(match.end())
                    break
        return min(ends, default=None)


def _pattern_for(stop_string: str) -> re.Pattern[str]:
    """Match a stop string, and also the bounds of drafts if it does not count inside them.

    A model that plans its answer mentions the answer's tags. Any other string, as for a tool, stops a draft.
    """
    texts = [stop_string, THINK, END_THINK] if stop_string in _ANSWER_TAGS else [stop_string]
    return re.compile("|".join(map(re.escape, texts)))
