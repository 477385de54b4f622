"""Where a reply ends. Both samplers stop early by this rule, and the collector holds every reply to it."""

from bisect import bisect_left
from collections.abc import Sequence

from freshper.rollout.chat import Chat
from freshper.rollout.sampler import Completion


class Stopping:
    def __init__(self, chat: Chat, strings: Sequence[str]) -> None:
        self.tokens, self.strings, self._text = chat.stop_tokens, list(strings), chat.text
        self._reach = max((len(string.encode()) for string in strings), default=0) + 1  # in tokens, at most

    def ends(self, reply: Sequence[int]) -> bool:
        """Whether a reply that had not ended before its last token has ended now."""
        return reply[-1] in self.tokens or (bool(self.strings) and self._end(reply[-self._reach :]) > 0)

    def cut(self, reply: Completion) -> tuple[Completion, str]:
        """The tokens up to the one that completes the first stop string, and the text up to that string."""
        if not (end := self._end(reply.tokens)):
            return reply, self._text(reply.tokens)
        kept = bisect_left(range(len(reply.tokens)), True, key=lambda n: self._end(reply.tokens[:n]) > 0)
        return Completion(reply.tokens[:kept], reply.logprobs[:kept]), self._text(reply.tokens)[:end]

    def _end(self, tokens: Sequence[int]) -> int:
        """The place in their text after the first stop string, or 0."""
        text = self._text(tokens) if self.strings else ""
        return min((text.index(string) + len(string) for string in self.strings if string in text), default=0)
