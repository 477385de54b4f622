"""The only place where text and pictures become tokens. Sampled tokens are never tokenized again."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import transformers
from jinja2 import TemplateError

from freshper.config.chat_templates import BUILT_IN, DEFAULT_DATE
from freshper.config.spec import RunSpec
from freshper.envs import Observation
from freshper.errors import UserError
from freshper.policy.source import ModelSource
from freshper.policy.vision import to_png
from freshper.rollout.drafts import CALL, END, RETURN, Drafts

log = logging.getLogger(__name__)
_MARK = "FRESHPER-MARK"
"""It finds a place in a rendered chat. No message holds it, since it is defused as control tokens are."""
_OUR_TAGS = ("answer", "search", "information", "think")
_REMEMBERED = 512  # rendered chats; the episodes of a group, and of a small grid, repeat one another


class Message(NamedTuple):
    role: str
    text: str
    images: int = 0


Messages = tuple[Message, ...]


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    """Those that it adds to the episode."""
    images: tuple[bytes, ...]
    messages: Messages
    """The whole chat so far."""
    draft: str
    """Its end, if the template itself opens a draft there, such as `<think>` and a line break."""


class Chat:
    def __init__(
        self,
        source: ModelSource,
        template_kwargs: Mapping[str, Any] | None = None,
        template: str | None = None,
        date: str = DEFAULT_DATE,
    ) -> None:
        self.tokenizer, self.vision = source.tokenizer, source.vision
        self.template = BUILT_IN.get(template, template) if template else source.chat_template or ""
        self._subject = "chat_template: it" if template else "model: its chat template"
        if not self.template:
            raise UserError(
                f"model: '{source.name}' has no chat template. Use its Instruct variant, or give it one: "
                f"set chat_template to {', '.join(BUILT_IN)} or a Jinja file."
            )
        if self.vision and template in BUILT_IN:
            raise UserError(f"chat_template: {template} cannot show pictures. Give a Jinja file that does.")
        self._variables = {**(template_kwargs or {}), "strftime_now": datetime.fromisoformat(date).strftime}
        self._addition = lru_cache(_REMEMBERED)(self._render_addition)
        self._accepted: set[tuple[str, ...]] = set()  # sequences of roles
        self._noted_dropped_drafts = False
        self.image_tokens = self.vision.reserved if self.vision else set()

        added = self.tokenizer.get_added_vocab()
        self._drafts = Drafts(added, self.text)
        two_turns = self._render((Message("user", "."), Message("assistant", _MARK), Message("user", ".")))
        self._control = _control_tokens(self.tokenizer, two_turns)
        self._control_text = re.compile("|".join(map(re.escape, [_MARK, *self._control.values()])))
        first_letters = "".join(re.escape(text[0]) for text in {"<", *self._control.values()})
        self._control_start = re.compile(rf"[{first_letters}](?!/?(?:{'|'.join(_OUR_TAGS)})>)")

        self._closing = self._closing_tokens(two_turns.partition(_MARK)[2])
        if self._drafts.has_channels:  # there, the token that closes a message also closes a draft
            ends = [added.get(RETURN), added.get(CALL), *sorted(source.end_tokens)]
            ends = [token for token in ends if token != added.get(END)]
        else:
            ends = [*self._closing[-1:], *sorted(source.end_tokens)]
        ends = [token for token in ends if token in self._control]
        if not ends:
            raise UserError(f"model: '{source.name}' has no special token that ends a reply. Choose another.")
        self.stop_tokens: frozenset[int] = frozenset(ends)
        self._ending = self._closing if self._closing[-1:] == ends[:1] else ends[:1]
        self._check_marks_of_drafts()

    @classmethod
    def for_run(cls, spec: RunSpec, source: ModelSource) -> Self:
        return cls(source, spec.chat_template_kwargs, spec.chat_template, spec.chat_template_date)

    def prompt(self, observation: Observation) -> Prompt:
        """What opens an episode."""
        said = [("system", observation.system)] if observation.system else []
        for asked, replied in observation.history:
            said += [("user", asked), ("assistant", replied)]
        self._check_roles((*(role for role, _ in said), "user"))
        messages = (*(Message(role, self._defused(text)) for role, text in said), self._asked(observation))
        tokens, draft = self._addition(messages)
        images = tuple(map(to_png, observation.images))
        return Prompt(self._expanded(tokens, images), images, messages, draft)

    def next_prompt(self, last: Prompt, reply: Sequence[int], observation: Observation) -> Prompt:
        """What follows the `reply` to the `last` prompt.

        The template is given the whole chat, with a mark in place of this reply, and only what it writes
        after the mark is tokenized. The episode's earlier tokens stay as the policy saw and sampled them.
        """
        self._check_roles(("user", "assistant", "user"))
        asked = self._asked(observation)
        tokens, draft = self._addition((*last.messages, Message("assistant", _MARK), asked))
        if self._closing and reply[-1] == self._closing[-1]:
            tokens = tokens[len(self._closing) :]
        messages = (*last.messages, Message("assistant", self._defused(self.read(last, reply))), asked)
        if not self._noted_dropped_drafts:
            self._note_dropped_drafts(last, reply, messages)
        images = tuple(map(to_png, observation.images))
        return Prompt(self._expanded(tokens, images), images, messages, draft)

    def read(self, prompt: Prompt, reply: Sequence[int]) -> str:
        """A reply as its environment gets it. It begins with any `<think>` that the template opened."""
        opened = self._encode(prompt.draft) if prompt.draft else []
        return self.text(self._drafts.spoken([*opened, *reply]))

    def reply(self, text: str, prompt: Prompt | None = None) -> list[int]:
        """The tokens of a demonstrated reply, which stands outside any draft."""
        start = self._drafts.before_an_answer(prompt.draft if prompt else "")
        return [*self._encode(start + self._defused(text)), *self._ending]

    def text(self, tokens: Sequence[int]) -> str:
        return self._decode([token for token in tokens if token not in self._control])

    def _asked(self, observation: Observation) -> Message:
        if observation.images and self.vision is None:
            raise UserError("an observation has an image, but the model reads only text. Set shows_images.")
        return Message("user", self._defused(observation.text), len(observation.images))

    def _defused(self, text: str) -> str:
        """Data that spells a control token, such as the end of a turn, stays text."""
        return self._control_text.sub(lambda found: f"{found[0][0]} {found[0][1:]}", text)

    def _render_addition(self, messages: Messages) -> tuple[tuple[int, ...], str]:
        """The tokens after the mark or, without a mark, all of them. Also the draft that they leave open."""
        added = self._render(messages).rpartition(_MARK)[2]
        # A template that cuts or joins text could assemble a control token from its pieces.
        if any(self._control_start.search(one.text) for one in messages):
            apart = tuple(one._replace(text=self._control_start.sub(r"\g<0> ", one.text)) for one in messages)
            safe = self._render(apart).rpartition(_MARK)[2]
            if self._control_text.findall(safe) != self._control_text.findall(added):
                added = safe
        draft = self._drafts.left_open(added)
        if draft and not self._is_opened_by_the_template(draft, messages):
            draft = ""
        return tuple(self._encode(added)), draft

    def _is_opened_by_the_template(self, draft: str, messages: Messages) -> bool:
        """Rather than mentioned, by a message or by the template's own instructions in an earlier turn."""
        last = messages[-1]._replace(text=messages[-1].text + _MARK)
        after_the_messages = self._render((*messages[:-1], last)).rpartition(_MARK)[2]
        return after_the_messages.endswith(draft) and self.stop_tokens.isdisjoint(self._encode(draft))

    def _note_dropped_drafts(self, last: Prompt, reply: Sequence[int], messages: Messages) -> None:
        count = self._drafts.count
        if not count(self._decode([*last.tokens, *reply])):
            return
        held = count(self._render(last.messages) + self._decode(reply))
        if count(self._render(messages, add_generation_prompt=False)) < held:
            self._noted_dropped_drafts = True
            log.warning(
                "Warning: the chat template drops the drafts of earlier turns, but training keeps every "
                "token of an episode. So the policy reads its earlier drafts here, and will not when it is "
                "served with that template."
            )

    def _check_roles(self, roles: tuple[str, ...]) -> None:
        """With a mark for each text, since a template may rightly trim or shorten a real one."""
        if roles in self._accepted:
            return
        marked = tuple(Message(role, f"{_MARK}-{number}.") for number, role in enumerate(roles))
        rendered = self._render(marked)
        if any(message.text not in rendered for message in marked):
            raise UserError(f"{self._subject} drops one of {', '.join(roles)}. {_cure(roles)}")
        self._accepted.add(roles)

    def _check_marks_of_drafts(self) -> None:
        """A template that takes a message's reasoning as a field shows how its model marks a draft."""
        reasoning = dict.fromkeys(("thinking", "reasoning", "reasoning_content"), f"{_MARK}-DRAFT")
        chat = [self._message(Message("user", ".")), self._message(Message("assistant", _MARK)) | reasoning]
        rendered = self._apply(chat, add_generation_prompt=False)
        closing = rendered.partition(f"{_MARK}-DRAFT")[2].partition(_MARK)[0]
        if closing.strip() and not self._drafts.is_closed_in(closing):
            raise UserError(
                f"{self._subject} ends a draft with {closing!r}, which the graders do not know, so drafts "
                "would be graded as answers. Choose a model that writes <think>, or set chat_template."
            )

    def _render(self, messages: Messages, add_generation_prompt: bool = True) -> str:
        return self._apply([self._message(message) for message in messages], add_generation_prompt)

    def _apply(self, chat: list[dict[str, Any]], add_generation_prompt: bool) -> str:
        ours = {"chat_template": self.template, "add_generation_prompt": add_generation_prompt}
        try:
            return self.tokenizer.apply_chat_template(chat, **self._variables | ours | {"tokenize": False})
        except (TemplateError, TypeError) as error:
            roles = [message["role"] for message in chat]
            raise UserError(f"{self._subject} refuses {', '.join(roles)}: {error}. {_cure(roles)}") from None

    def _message(self, message: Message) -> dict[str, Any]:
        parts = [*[{"type": "image"}] * message.images, {"type": "text", "text": message.text}]
        return {"role": message.role, "content": parts if self.vision else message.text}

    def _encode(self, text: str) -> list[int]:
        return self.tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).ids

    def _decode(self, tokens: Sequence[int]) -> str:
        # A model's head is often wider than its tokenizer; such ids decode to nothing.
        return self.tokenizer.backend_tokenizer.decode(tokens, skip_special_tokens=False)

    def _closing_tokens(self, after_a_reply: str) -> list[int]:
        """The control token that the template ends a reply with, which some put after a space. Or none."""
        tokens = self._encode(after_a_reply)
        for place, token in enumerate(tokens):
            if token in self._control and not self.text(tokens[:place]).strip():
                return tokens[: place + 1]
        if unknown := re.match(r"\s*(<\|\w+\|>)", after_a_reply):
            raise UserError(
                f"{self._subject} ends a reply with {unknown[1]}, which is not one of the model's special "
                "tokens. Set chat_template to plain, or to a file that writes {{ eos_token }} there."
            )
        return []

    def _expanded(self, tokens: Sequence[int], images: tuple[bytes, ...]) -> list[int]:
        if not images:
            return list(tokens)
        assert self.vision is not None
        placeholder = self.vision.placeholder
        if tokens.count(placeholder) != len(images):
            raise UserError(f"{self._subject} leaves out a picture. Set chat_template to one that shows it.")
        blocks = (self.vision.process(png).tokens for png in images)
        return [new for token in tokens for new in (next(blocks) if token == placeholder else [token])]


def save_template(spec: RunSpec, folder: Path) -> None:
    """Give a saved model the template that the run gave it, and the tokens at which its replies ended."""
    if spec.chat_template is None:
        return
    source = ModelSource(folder)
    chat = Chat.for_run(spec, source)
    (folder / "chat_template.jinja").write_text(chat.template, encoding="utf-8")
    (folder / "chat_template.json").unlink(missing_ok=True)  # a processor would read it first
    generation = transformers.GenerationConfig.from_pretrained(folder)
    generation.eos_token_id = sorted(chat.stop_tokens)
    generation.to_json_file(folder / transformers.utils.GENERATION_CONFIG_NAME)


def _cure(roles: Sequence[str]) -> str:
    if "system" in roles:
        return "Move the system message into the question, with prompt_template, or set chat_template."
    return "Set chat_template to one that shows every message."


def _control_tokens(tokenizer: Any, two_turns: str) -> dict[int, str]:
    """The special tokens and those that frame a turn, less tags such as <answer>, which tasks use as text."""
    special = {
        key: token.content
        for key, token in tokenizer.added_tokens_decoder.items()
        if token.special or (token.content.startswith(("<", "[")) and token.content in two_turns)
    }
    texts = set(special.values())
    paired = {text[2:-1] for text in texts if text.startswith("</") and f"<{text[2:]}" in texts}
    tags = {f"<{slash}{name}>" for name in {*_OUR_TAGS, *paired} for slash in ("", "/")}
    tags -= {tokenizer.bos_token, tokenizer.eos_token}
    return {key: text for key, text in special.items() if text not in tags}
