"""Small chat templates that act as those of well-known models do, and tokenizers to go with them."""

from tokenizers import AddedToken, pre_tokenizers
from transformers import Qwen2Config, Qwen2Tokenizer

_TURN = "{{ '<|im_start|>' + m.role + '\\n' + text + '<|im_end|>\\n' }}"
_ASK = "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' + start }}{% endif %}"
_NO_DRAFT = "'<think>\\n\\n</think>\\n\\n'"
_DROPS_DRAFTS = (
    "{% for m in messages %}"
    "{% set text = m.content.split('</think>')[-1].lstrip() if m.role == 'assistant' else m.content %}"
    + _TURN
    + "{% endfor %}"
)
_CHATML = ("<|im_end|>", "<|im_start|>")

# Each has its special tokens, of which the first ends a text.
TEMPLATES = {
    "qwen3": (
        _DROPS_DRAFTS + "{% set start = " + _NO_DRAFT + " if enable_thinking is false else '' %}" + _ASK,
        _CHATML,
    ),
    "always thinking": (_DROPS_DRAFTS + "{% set start = '<think>\\n' %}" + _ASK, _CHATML),
    "smollm3": (
        "{% set system = messages[0].content if messages[0].role == 'system' else '' %}"
        "{% set start = " + _NO_DRAFT + " if '/no_think' in system else '' %}"
        "{{ '<|im_start|>system\\nIt is ' + strftime_now('%d %B %Y') + '. ' }}"
        "{{ 'Answer at once. ' if start else 'Begin with <think>. ' }}"
        "{{ system.replace('/no_think', '').rstrip() + '<|im_end|>\\n' }}"
        "{% for m in messages if m.role != 'system' %}"
        "{% set text = (start if m.role == 'assistant' else '') + m.content %}"
        + _TURN
        + "{% endfor %}"
        + _ASK,
        _CHATML,
    ),
    "llama3": (
        "<|begin_of_text|>{% for m in messages %}"
        "{{ '<|start_header_id|>%s<|end_header_id|>\\n\\n%s<|eot_id|>' % (m.role, m.content.strip()) }}"
        "{% endfor %}{% if add_generation_prompt %}"
        "{{ '<|start_header_id|>assistant<|end_header_id|>\\n\\n' }}{% endif %}",
        ("<|eot_id|>", "<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>"),
    ),
    "gpt-oss": (
        "<|start|>system<|message|>Today is {{ strftime_now('%Y-%m-%d') }}.<|end|>"
        "{% for m in messages %}{% set is_last = loop.last and not add_generation_prompt %}"
        "{% if '<|channel|>' in m.content %}{{ raise_exception('a channel in a message') }}{% endif %}"
        "{% if is_last and m.thinking %}"
        "<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}"
        "<|start|>{{ {'system': 'developer', 'user': 'user'}.get(m.role, 'assistant<|channel|>final') }}"
        "<|message|>{{ m.content }}{{ '<|return|>' if is_last and m.role == 'assistant' else '<|end|>' }}"
        "{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}",
        ("<|return|>", "<|start|>", "<|message|>", "<|channel|>", "<|end|>", "<|call|>"),
    ),
    "numbered rounds": (
        "{% for m in messages %}{% set text = '%d. %s' % (loop.index, m.content) %}" + _TURN + "{% endfor %}"
        "{% set start = '' %}" + _ASK,
        _CHATML,
    ),
}


def write_model(folder, template, special, ordinary=("<think>", "</think>"), **config):
    """A token for each byte and for each of these. It has no weights, so only a script can play it."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: number for number, token in enumerate([*alphabet, *special])}
    tokenizer = Qwen2Tokenizer(vocab=vocabulary, eos_token=special[0], chat_template=template)
    tokenizer.add_tokens([AddedToken(text, special=True) for text in special], special_tokens=True)
    tokenizer.add_tokens(list(ordinary))
    tokenizer.save_pretrained(folder)
    Qwen2Config(**config).save_pretrained(folder)
    (folder / "model.safetensors").touch()
    return folder
