"""Where a draft, which is a model's reasoning before its answer, begins and ends.

Models delimit drafts in three ways:

- `<think>…</think>` is text. It stays in the reply, and the graders pass over it.
- A pair of special tokens, such as `[THINK]…[/THINK]`, is removed together with what it encloses.
- gpt-oss writes `<|channel|>analysis<|message|>…<|end|>`, and then its answer in the channel `final`.
"""

from collections.abc import Callable, Mapping, Sequence

THINK, END_THINK = "<think>", "</think>"
CHANNEL, MESSAGE, END, RETURN, CALL = "<|channel|>", "<|message|>", "<|end|>", "<|return|>", "<|call|>"
_TOKEN_PAIRS = {
    "[THINK]": "[/THINK]",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<seed:think>": "</seed:think>",
    "<|channel>": "<channel|>",
}


class Drafts:
    def __init__(self, added: Mapping[str, int], decode: Callable[[Sequence[int]], str]) -> None:
        """`added` holds the tokenizer's added tokens, by their text."""
        self._decode = decode
        self._delimiters = {THINK: END_THINK}  # the text that closes a draft, by the text that opens it
        self._opening_tokens, self._closing_tokens = set(), set()
        for opening, closing in _TOKEN_PAIRS.items():
            if opening in added and closing in added:
                self._delimiters[opening] = closing
                self._opening_tokens.add(added[opening])
                self._closing_tokens.add(added[closing])
        self.has_channels = CHANNEL in added and MESSAGE in added
        self._channel_token = added[CHANNEL] if self.has_channels else None
        self._message_token = added.get(MESSAGE)
        if self.has_channels:
            self._delimiters[CHANNEL] = END

    def is_closed_in(self, text: str) -> bool:
        return any(closing in text for closing in self._delimiters.values())

    def count(self, text: str) -> int:
        """Return how many drafts a text holds."""
        closings = [closing for opening, closing in self._delimiters.items() if opening != CHANNEL]
        return sum(text.count(closing) for closing in closings) + text.count(f"{CHANNEL}analysis")

    def left_open(self, text: str) -> str:
        """Return the end of a text from where it opens a draft that it does not close, or an empty string."""
        for opening, closing in self._delimiters.items():
            if text.rfind(opening) > text.rfind(closing):
                return text[text.rfind(opening) :]
        return ""

    def text_to_leave(self, opened: str) -> str:
        """Return what a reply must write to be outside any draft, after a prompt that ends in `opened`."""
        if self.has_channels:
            final = f"{CHANNEL}final{MESSAGE}"
            if opened.startswith(final):
                return ""
            return f"{END}<|start|>assistant{final}" if opened else final
        for opening, closing in self._delimiters.items():
            if opened.startswith(opening):
                return closing
        return ""

    def remove(self, tokens: Sequence[int]) -> list[int]:
        """Remove the drafts that special tokens delimit. Of channels, only a last one named `final` stays."""
        kept: list[int] = []
        channel_name: list[int] | None = None  # while it is being read
        in_draft = False
        for token in tokens:
            if token == self._channel_token:
                kept, channel_name = [], []
            elif channel_name is not None and token == self._message_token:
                in_draft = self._decode(channel_name).split()[:1] != ["final"]
                channel_name = None
            elif channel_name is not None:
                channel_name.append(token)
            elif token in self._opening_tokens:
                in_draft = True
            elif token in self._closing_tokens:
                in_draft = False
            elif not in_draft:
                kept.append(token)
        return kept
