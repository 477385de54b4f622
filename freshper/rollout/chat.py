"""The only place where text and pictures become tokens. Sampled tokens are never tokenized again."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError

from freshper.envs import Observation
from freshper.errors import UserError
from freshper.policy.source import ModelSource
from freshper.policy.vision import to_png

_TEXT, _REPLY = "FRESHPER-TEXT", "FRESHPER-REPLY"
_MARK = re.compile(rf"{_TEXT}-(\d+)\.")
_OUR_TAGS = {"answer", "search", "information", "think"}


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    images: tuple[bytes, ...]


class Chat:
    def __init__(self, source: ModelSource, template_kwargs: Mapping[str, Any] | None = None) -> None:
        self.tokenizer, self.vision = source.tokenizer, source.vision
        self._template, self._template_kwargs = source.chat_template, template_kwargs or {}
        if not self._template:
            raise UserError(f"model: '{source.name}' has no chat template. Use its Instruct or Chat variant.")
        self._frames: dict[tuple[bool, int], tuple[str, str]] = {}
        self._openings: dict[tuple[Sequence[str], int], str] = {}
        self._control = _control_tokens(self.tokenizer)
        self._control_text = re.compile("|".join(map(re.escape, self._control.values())) or "(?!)")
        self._closing = self._closing_tokens()
        self.stop_tokens: frozenset[int] = frozenset(
            {self._closing[-1], *source.end_tokens} & self._control.keys()
        )
        self.image_tokens = self.vision.reserved if self.vision else set()

    def prompt(self, observation: Observation, last_token: int | None = None) -> Prompt:
        """The tokens that open an episode, or that follow a reply which ended in `last_token`."""
        if observation.images and self.vision is None:
            raise UserError("an observation has an image, but the model reads only text. Set shows_images.")
        if last_token is None and (observation.system or observation.history):
            tokens = self._encode(self._opening(observation))
        else:
            before, after = self._frame(last_token is None, len(observation.images))
            tokens = self._encode(before + self._defused(observation.text) + after)
        if last_token == self._closing[-1]:
            del tokens[: len(self._closing)]
        images = tuple(map(to_png, observation.images))
        return Prompt(self._expanded(tokens, images), images)

    def reply(self, text: str) -> list[int]:
        """The tokens of a demonstrated reply."""
        return [*self._encode(text), *self._closing]

    def text(self, tokens: Sequence[int]) -> str:
        # A model's head is often wider than its tokenizer; such ids decode to nothing.
        spoken = [token for token in tokens if token not in self._control]
        return self.tokenizer.backend_tokenizer.decode(spoken, skip_special_tokens=False)

    def _defused(self, text: str) -> str:
        """Data that spells a control token, such as the end of a turn, stays text."""
        return self._control_text.sub(lambda found: f"{found[0][0]} {found[0][1:]}", text)

    def _opening(self, observation: Observation) -> str:
        """With messages before the first text. The template only ever sees marks in their place."""
        said = [("system", observation.system)] if observation.system else []
        for asked, replied in observation.history:
            said += [("user", asked), ("assistant", replied)]
        roles, texts = zip(*said, ("user", observation.text), strict=True)
        if (key := (roles, len(observation.images))) not in self._openings:
            self._openings[key] = self._marked_opening(*key)
        return _MARK.sub(lambda mark: self._defused(texts[int(mark[1])]), self._openings[key])

    def _marked_opening(self, roles: Sequence[str], images: int) -> str:
        messages = [
            self._message(role, f"{_TEXT}-{number}.", images * (number == len(roles) - 1))
            for number, role in enumerate(roles)
        ]
        cure = "Move the system message into the question, with prompt_template, or choose another model."
        try:
            rendered = self._rendered(messages)
        except (TemplateError, TypeError) as error:
            raise UserError(f"model: its chat template refuses {', '.join(roles)}: {error}. {cure}") from None
        if len(set(_MARK.findall(rendered))) < len(roles):
            raise UserError(f"model: its chat template drops one of {', '.join(roles)}. {cure}")
        return rendered

    def _rendered(self, messages: list[dict[str, Any]]) -> str:
        ours = {"chat_template": self._template, "add_generation_prompt": True, "tokenize": False}
        return self.tokenizer.apply_chat_template(messages, **{**self._template_kwargs, **ours})

    def _encode(self, text: str) -> list[int]:
        return self.tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).ids

    def _closing_tokens(self) -> list[int]:
        """What the template ends a reply with: a control token, which some put after a space."""
        tokens = self._encode(self._frame(False, 0)[0])
        end = next((place for place, token in enumerate(tokens) if token in self._control), 0)
        return tokens[:1] if self.text(tokens[:end]).strip() else tokens[: end + 1]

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
            rendered = self._rendered([*history, self._message("user", _TEXT, images)])
            before, after = rendered.split(_REPLY)[-1].split(_TEXT)
            self._frames[first, images] = before, after
        return self._frames[first, images]

    def _message(self, role: str, text: str, images: int = 0) -> dict[str, Any]:
        parts = [*[{"type": "image"}] * images, {"type": "text", "text": text}]
        return {"role": role, "content": parts if self.vision else text}


def _control_tokens(tokenizer: Any) -> dict[int, str]:
    """The special tokens, less tags such as <answer>, which a task reads and writes as text."""
    special = {key: token.content for key, token in tokenizer.added_tokens_decoder.items() if token.special}
    texts = set(special.values())
    paired = {text[2:-1] for text in texts if text.startswith("</") and f"<{text[2:]}" in texts}
    tags = {f"<{slash}{name}>" for name in _OUR_TAGS | paired for slash in ("", "/")}
    tags -= {tokenizer.bos_token, tokenizer.eos_token}
    return {key: text for key, text in special.items() if text not in tags}
