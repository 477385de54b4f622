"""Where a reply ends. Both samplers pause at any stop string, and the collector asks whether it counts."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

from freshper.rollout.chat import Chat, Prompt
from freshper.rollout.drafts import END_THINK, THINK
from freshper.rollout.sampler import Completion

_ANSWER_TAGS = ("</answer>", "</search>")  # graders pass over these inside a draft


class ReadReply(NamedTuple):
    completion: Completion
    text: str
    """What the environment gets."""
    has_ended: bool


class Stopping:
    def __init__(self, chat: Chat, strings: Sequence[str]) -> None:
        self.tokens, self.strings, self._text = chat.stop_tokens, list(strings), chat.text
        self._read = chat.read
        self._reach = max((len(string.encode()) for string in strings), default=0) + 1  # in tokens, at most
        # A piece of a character decodes to the replacement character.
        self._last_letters = {string[-1] for string in strings} | {"\N{REPLACEMENT CHARACTER}"}
        self._spelling, self._may_end = cache(self._spell), cache(self._could_end)

    def ends(self, reply: Sequence[int]) -> bool:
        """Whether its last token is a stop token, or completes a stop string."""
        if reply[-1] in self.tokens:
            return True
        if not self._may_end(reply[-1]):  # as for most tokens, whose reply then need not be decoded
            return False
        spoken = list(islice(filter(self._spelling, reversed(reply)), self._reach))
        text = self._text(spoken[::-1])
        return any(string in text for string in self.strings)

    def cut(self, prompt: Prompt, reply: Completion) -> ReadReply:
        """The tokens up to the one that completes the first stop string, and the text up to that string."""
        text = self._read(prompt, reply.tokens)
        if not (end := self._end(text)):
            return ReadReply(reply, text, has_ended=reply.tokens[-1] in self.tokens)
        kept = bisect_left(
            range(len(reply.tokens)), True, key=lambda n: self._end(self._read(prompt, reply.tokens[:n])) > 0
        )
        return ReadReply(Completion(reply.tokens[:kept], reply.logprobs[:kept]), text[:end], has_ended=True)

    def _could_end(self, token: int) -> bool:
        return not self._last_letters.isdisjoint(self._spelling(token))

    def _spell(self, token: int) -> str:
        """Twice over, since some tokenizers drop a text's first space."""
        return self._text([token, token])

    def _end(self, text: str) -> int:
        """The place after the first stop string that counts, or 0."""
        ends = (_end_of(string, text) for string in self.strings)
        return min(filter(None, ends), default=0)


def _end_of(string: str, text: str) -> int:
    """A model that plans its answer mentions the tags. Other strings, as for a tool, stop a draft too."""
    pattern = "|".join(map(re.escape, (string, THINK, END_THINK) if string in _ANSWER_TAGS else (string,)))
    in_draft = False
    for found in re.finditer(pattern, text):
        if found[0] != string:
            in_draft = found[0] == THINK
        elif not in_draft:
            return found.end()
    return 0
