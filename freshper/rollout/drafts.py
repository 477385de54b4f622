"""A model's reasoning before its answer: where such a draft begins and ends, however the model marks it."""

from collections.abc import Callable, Mapping, Sequence

THINK, END_THINK = "<think>", "</think>"
# gpt-oss writes <|channel|>analysis<|message|>DRAFT<|end|>, and then a message in the channel `final`.
CHANNEL, MESSAGE, END, RETURN, CALL = "<|channel|>", "<|message|>", "<|end|>", "<|return|>", "<|call|>"
_PAIRS = {
    "[THINK]": "[/THINK]",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<seed:think>": "</seed:think>",
    "<|channel>": "<channel|>",
}


class Drafts:
    """`<think>` is text, which graders read. Other marks are tokens, and what they enclose is removed."""

    def __init__(self, added: Mapping[str, int], decode: Callable[[Sequence[int]], str]) -> None:
        """`added` holds the tokenizer's added tokens, by their text."""
        self._decode = decode
        self.has_channels = {CHANNEL, MESSAGE} <= added.keys()
        pairs = {first: last for first, last in _PAIRS.items() if first in added and last in added}
        self._opening = {added[first] for first in pairs}
        self._closing = {added[last] for last in pairs.values()}
        self._channel = added[CHANNEL] if self.has_channels else None
        self._message = added.get(MESSAGE)
        self._pairs = {THINK: END_THINK} | pairs | ({CHANNEL: END} if self.has_channels else {})

    def is_closed_in(self, text: str) -> bool:
        return any(last in text for last in self._pairs.values())

    def count(self, text: str) -> int:
        closed = sum(text.count(last) for first, last in self._pairs.items() if first != CHANNEL)
        return closed + text.count(f"{CHANNEL}analysis")

    def left_open(self, text: str) -> str:
        """The end of `text`, from a mark that nothing closes. Empty if there is none."""
        for first, last in self._pairs.items():
            if text.rfind(first) > text.rfind(last):
                return text[text.rfind(first) :]
        return ""

    def before_an_answer(self, opened: str) -> str:
        """What a reply must write, after a prompt that ends in `opened`, to be outside any draft."""
        if not self.has_channels:
            return next((last for first, last in self._pairs.items() if opened.startswith(first)), "")
        final = f"{CHANNEL}final{MESSAGE}"
        if opened.startswith(final):
            return ""
        return f"{END}<|start|>assistant{final}" if opened else final

    def spoken(self, tokens: Sequence[int]) -> list[int]:
        """A reply without the drafts that tokens mark. Of channels, only a last one named `final` is left."""
        kept: list[int] = []
        header: list[int] | None = None
        in_draft = False
        for token in tokens:
            if token == self._channel:
                kept, header = [], []
            elif header is not None and token == self._message:
                in_draft, header = self._decode(header).split()[:1] != ["final"], None
            elif header is not None:
                header.append(token)
            elif token in self._opening or token in self._closing:
                in_draft = token in self._opening
            elif not in_draft:
                kept.append(token)
        return kept
