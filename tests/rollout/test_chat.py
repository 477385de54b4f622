"""Chat templates and tokenizers unlike our own, each made by editing a copy of a miniature model."""

import json
import shutil

import pytest
from support import noise_picture, spec_for
from tokenizers import AddedToken
from transformers import AutoTokenizer

from freshper.engines.build import build_collector
from freshper.envs import Observation
from freshper.policy.source import ModelSource
from freshper.rollout.chat import Chat
from freshper.runs.start_weights import setup_folder

SPACED = (
    "{% for m in messages %}{% if m.role == 'user' %}<s>[INST] {{ m.content }} [/INST]"
    "{% else %}{{ m.content }} </s>{% endif %}{% endfor %}"
)


@pytest.fixture
def edited(text_model, tmp_path):
    def edit(special=(), **attributes):
        folder = shutil.copytree(text_model, tmp_path / "model")
        tokenizer = AutoTokenizer.from_pretrained(folder)
        tokenizer.add_tokens([AddedToken(text, special=True) for text in special], special_tokens=True)
        for name, value in attributes.items():
            setattr(tokenizer, name, value)
        tokenizer.save_pretrained(folder)
        return folder

    return edit


def test_a_turn_that_ends_after_a_space_is_ended_once(edited):
    chat = Chat(ModelSource(edited(["<s>", "</s>"], chat_template=SPACED, eos_token="</s>", bos_token="<s>")))
    reply, end = chat.reply("Up"), chat.tokenizer.convert_tokens_to_ids("</s>")
    assert reply[-1] == end and end in chat.stop_tokens
    expected = "<s>[INST] a [/INST]Up </s><s>[INST] b [/INST]"
    for said in (reply, chat.tokenizer.encode("Up")):  # ended, and cut short
        first = chat.prompt(Observation("a"))
        tokens = [*first.tokens, *said, *chat.next_prompt(first, said, Observation("b")).tokens]
        assert chat.tokenizer.decode(tokens) == expected


def test_tags_that_are_special_tokens_are_read_and_written_as_text(edited):
    chat = Chat(ModelSource(edited(["<answer>", "</answer>", "<tool>", "</tool>", "<pad_here>"])))
    assert chat.tokenizer.added_tokens_decoder[chat.tokenizer.encode("<answer>")[0]].special
    assert (
        chat.text(chat.tokenizer.encode("<tool></tool><pad_here><answer>Up</answer>"))
        == "<tool></tool><answer>Up</answer>"
    )
    assert "in <answer></answer>" in chat.tokenizer.decode(
        chat.prompt(Observation("in <answer></answer>")).tokens
    )


def test_a_model_with_two_end_tokens_stops_at_either(edited):
    folder = edited()
    ends = AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"])
    assert Chat(ModelSource(folder)).stop_tokens == {ends[0]}
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
    assert Chat(ModelSource(folder)).stop_tokens == set(ends)


def test_the_template_gets_the_runs_options(edited, text_model):
    switch = "{% if enable_thinking is false %}<think></think>{% endif %}"
    folder = edited(chat_template=ModelSource(text_model).chat_template + switch)
    specs = [spec_for(folder), spec_for(folder, **{"chat_template_kwargs.enable_thinking": False})]
    chats = [build_collector(spec, ModelSource(folder)).chat for spec in specs]
    assert [chat.text(chat.prompt(Observation("a")).tokens) for chat in chats] == ["a", "a<think></think>"]
    assert setup_folder(specs[0]) != setup_folder(specs[1])


def test_a_vision_model_takes_its_processors_template(vision_model, tmp_path):
    folder = shutil.copytree(vision_model, tmp_path / "model")
    template = (folder / "chat_template.jinja").read_text()
    (folder / "chat_template.jinja").unlink()
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": SPACED}))
    observation = Observation("a", (noise_picture(0),))
    assert Chat(ModelSource(folder)).prompt(observation) == Chat(ModelSource(vision_model)).prompt(
        observation
    )
