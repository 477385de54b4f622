"""A word-level tokenizer for one setting. Short sequences are what make a CPU enough."""

import re
from collections.abc import Iterable
from typing import Any

from tokenizers import AddedToken, pre_tokenizers
from transformers import Qwen2Tokenizer

_END = "<|im_end|>"
_VISION_TOKENS = {
    "vision_start_token": "<|vision_start|>",
    "vision_end_token": "<|vision_end|>",
    "image_token": "<|image_pad|>",
    "video_token": "<|video_pad|>",
}
_SPECIAL = ["<|endoftext|>", _END, "<|user|>", "<|assistant|>", *_VISION_TOKENS.values()]
# Each match is a token, and so is each stretch of text between two matches.
_WORD = re.compile(
    r"""( </?[a-z]+>               # a tag
        | [A-Z][a-z ]+:\ \S+\n     # a status line
        | [#_√A-Z]{3,}\n           # a board's row
        | \d+
        | [A-Z][a-z]+              # a name or a move
        )""",
    re.VERBOSE,
)
CHAT_TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}"
    "{% endfor %}{% endif %}"
    "{% if message.role == 'assistant' %}{{ '<|im_end|>\\n' }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def build_tokenizer(instructions: str, texts: Iterable[str]) -> Any:
    """The fixed `instructions` become one token. What `texts` never show is spelled in bytes."""
    words = {word for text in set(texts) for word in _WORD.split(text.removeprefix(instructions))}
    alphabet = [*_SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    # transformers loads any Qwen2 folder with Qwen's own word splitting, which only added tokens bypass.
    tokenizer = Qwen2Tokenizer(
        vocab={token: index for index, token in enumerate(alphabet)},
        eos_token=_END,
        chat_template=CHAT_TEMPLATE,
    )
    tokenizer.add_tokens([AddedToken(token, special=True) for token in _SPECIAL], special_tokens=True)
    tokenizer.add_tokens(sorted(word for word in {instructions, *words} if len(word) > 1))
    return tokenizer


def vision_token_ids(tokenizer: Any) -> dict[str, int]:
    """Under their names in a Qwen2.5-VL configuration."""
    return {f"{name}_id": tokenizer.convert_tokens_to_ids(token) for name, token in _VISION_TOKENS.items()}
