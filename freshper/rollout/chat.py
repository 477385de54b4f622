"""The only place where text and pictures become tokens. Sampled tokens are never tokenized again."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from freshper.envs import Observation
from freshper.errors import UserError
from freshper.policy.source import ModelSource
from freshper.policy.vision import to_png

_TEXT, _REPLY = "FRESHPER-TEXT", "FRESHPER-REPLY"


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    images: tuple[bytes, ...]


class Chat:
    def __init__(self, source: ModelSource) -> None:
        self.tokenizer, self.vision = source.tokenizer, source.vision
        self._template = self.tokenizer.chat_template or getattr(
            self.vision and self.vision.processor, "chat_template", None
        )
        if not self._template:
            raise UserError(f"model: '{source.name}' has no chat template. Use its Instruct or Chat variant.")
        self._frames: dict[tuple[bool, int], tuple[str, str]] = {}
        special = {
            token_id: token.content
            for token_id, token in self.tokenizer.added_tokens_decoder.items()
            if token.special
        }
        self._special_text = re.compile("|".join(map(re.escape, special.values())) or "(?!)")
        self._end_of_turn = self._encode(self._frame(False, 0)[0])[0]
        self.stop_tokens: frozenset[int] = frozenset(
            {self._end_of_turn, self.tokenizer.eos_token_id} & special.keys()
        )
        self.image_tokens = self.vision.reserved if self.vision else set()

    def prompt(self, observation: Observation, last_token: int | None = None) -> Prompt:
        """The tokens that open an episode, or that follow a reply which ended in `last_token`."""
        before, after = self._frame(last_token is None, len(observation.images))
        # Data that spells a control token, such as the end of a turn, stays text.
        text = self._special_text.sub(lambda found: f"{found[0][0]} {found[0][1:]}", observation.text)
        tokens = self._encode(before + text + after)
        if last_token == self._end_of_turn:
            del tokens[0]
        images = tuple(map(to_png, observation.images))
        return Prompt(self._expanded(tokens, images), images)

    def reply(self, text: str) -> list[int]:
        """The tokens of a demonstrated reply."""
        return [*self._encode(text), self._end_of_turn]

    def text(self, tokens: Sequence[int]) -> str:
        # A model's head is often wider than its tokenizer; such ids decode to nothing.
        return self.tokenizer.backend_tokenizer.decode(list(tokens), skip_special_tokens=True)

    def _encode(self, text: str) -> list[int]:
        return self.tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).ids

    def _expanded(self, tokens: list[int], images: tuple[bytes, ...]) -> list[int]:
        if not images:
            return tokens
        assert self.vision is not None
        blocks = (self.vision.process(png).tokens for png in images)
        placeholder = self.vision.placeholder
        return [new for token in tokens for new in (next(blocks) if token == placeholder else [token])]

    def _frame(self, first: bool, images: int) -> tuple[str, str]:
        """What the template writes before and after a user's text."""
        if (first, images) not in self._frames:
            history = [] if first else [self._message("user", "."), self._message("assistant", _REPLY)]
            rendered = self.tokenizer.apply_chat_template(
                [*history, self._message("user", _TEXT, images)],
                chat_template=self._template,
                add_generation_prompt=True,
                tokenize=False,
            )
            before, after = rendered.split(_REPLY)[-1].split(_TEXT)
            self._frames[first, images] = before, after
        return self._frames[first, images]

    def _message(self, role: str, text: str, images: int = 0) -> dict[str, Any]:
        parts = [*[{"type": "image"}] * images, {"type": "text", "text": text}]
        return {"role": role, "content": parts if self.vision else text}
