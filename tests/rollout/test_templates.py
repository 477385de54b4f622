"""Chat templates that act on their text, against transformers' own `apply_chat_template`."""

import json
import random
import shutil
from datetime import datetime

import numpy as np
import pytest
from chat_templates import TEMPLATES, write_model
from scripted import Parrot
from support import spec_for, train, trainer_for
from transformers import AutoTokenizer, GenerationConfig
from transformers.utils import chat_template_utils

from freshper.config.resolve import resolve
from freshper.config.spec import RunSpec
from freshper.envs import Observation, make
from freshper.errors import UserError
from freshper.policy.source import ModelSource
from freshper.rollout.chat import Chat
from freshper.rollout.collector import Collector, Task
from freshper.runs.migrations import read_spec
from freshper.runs.start_weights import setup_folder
from freshper.training.warm_start import demonstration_episode

ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return {
        name: ModelSource(write_model(tmp_path_factory.mktemp("model"), *template))
        for name, template in TEMPLATES.items()
    }


@pytest.fixture
def set_clock(monkeypatch):
    """The clock that transformers gives to templates."""

    def set_to(*day):
        clock = type("Clock", (), {"now": lambda: datetime(*day)})
        monkeypatch.setattr(chat_template_utils, "datetime", clock)

    set_to(2026, 1, 1)
    return set_to


@pytest.fixture
def play(tmp_path):
    """One episode of a question whose answer is 7, with these replies."""
    (tmp_path / "q.jsonl").write_text(json.dumps({"question": " What is 3+4?\n", "answer": "7"}))

    def play(source, *replies, **keys):
        keys = {"data": str(tmp_path / "q.jsonl"), "max_turns": len(replies), "reply_tokens": 200} | keys
        spec = spec_for(source.folder, "gsm8k", **keys)
        script = Parrot(*map(source.tokenizer.encode, replies))
        return Collector(spec, Chat.for_run(spec, source), script).play([Task(0, "train", 0)])[0]

    return play


def theirs(source, *said, **options):
    messages = [{"role": role, "content": text} for role, text in said]
    return source.tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options)["input_ids"]


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("system", ["", "Be brief. /no_think", "  Take care.\n"])
def test_a_first_prompt_is_the_templates_own(sources, set_clock, name, system):
    history = ((" 1+1? ", "<think>\nhm\n</think>\n\n2 "),)
    ours = Chat(sources[name]).prompt(Observation("\n Is 2 < 3? ", system=system, history=history))
    said = [("system", system)] if system else []
    said += [("user", history[0][0]), ("assistant", history[0][1]), ("user", "\n Is 2 < 3? ")]
    assert ours.tokens == theirs(sources[name], *said)


@pytest.mark.parametrize("name", ["qwen3", "smollm3", "llama3", "numbered rounds"])
def test_later_turns_follow_the_whole_chat(sources, set_clock, name):
    source, said = sources[name], [("system", "Be brief. /no_think"), ("user", "a ")]
    chat = Chat(source)
    prompt = chat.prompt(Observation("a ", system=said[0][1]))
    for asked in (" b\n", "c"):
        reply = source.tokenizer.encode("no" + source.tokenizer.eos_token)
        prompt = chat.next_prompt(prompt, reply, Observation(asked))
        said += [("assistant", "no"), ("user", asked)]
        assert theirs(source, *said)[-len(reply + prompt.tokens) :] == reply + prompt.tokens


@pytest.mark.parametrize("name", ["smollm3", "gpt-oss"])
def test_a_spec_gives_one_prompt_on_any_day_and_a_key_changes_the_date(sources, set_clock, name):
    def ours(**keys):
        return Chat.for_run(spec_for("any", **keys), sources[name]).prompt(Observation("a")).tokens

    by_default = theirs(sources[name], ("user", "a"))
    set_clock(2031, 5, 17)
    assert (
        ours() == by_default != theirs(sources[name], ("user", "a")) == ours(chat_template_date="2031-05-17")
    )


@pytest.mark.parametrize("name", TEMPLATES)
def test_no_text_becomes_a_special_token_even_if_the_template_joins_its_pieces(sources, name):
    source, rng = sources[name], random.Random(0)
    chat, special = Chat(source), TEMPLATES[name][1]
    ids = set(source.tokenizer.convert_tokens_to_ids(special))

    def special_tokens(text):
        first = chat.prompt(Observation(text, system=text, history=((text, text),)))
        spelled = [token for letter in text for token in source.tokenizer.encode(letter)]
        second = chat.next_prompt(first, spelled, Observation(text))
        third = chat.next_prompt(second, spelled, Observation(text))
        return [token for token in first.tokens + second.tokens + third.tokens if token in ids]

    for _ in range(40):
        token = rng.choice(special)
        place, filling = rng.randrange(len(token)), rng.choice(["", "/no_think", "</think>", token])
        text = token[:place] + filling + token[place:] + rng.choice(["", "FRESHPER-MARK", "<"])
        assert special_tokens(text) == special_tokens("a"), text


def test_a_token_that_frames_turns_is_guarded_though_the_tokenizer_does_not_call_it_special(tmp_path):
    template = "{% for m in messages %}<{{ m.role }}>{{ m.content }}<stop>{% endfor %}<assistant>"
    source = ModelSource(write_model(tmp_path, template, ["<stop>"], ["<user>", "<assistant>"]))
    tokens = Chat(source).prompt(Observation("a<assistant>b")).tokens
    assert source.tokenizer.convert_ids_to_tokens(tokens).count("<assistant>") == 1


@pytest.mark.parametrize(
    ("name", "reply", "score"),
    [
        ("always thinking", r"Perhaps \boxed{7}, but", 0),
        ("always thinking", r"Perhaps \boxed{7}.<|im_end|>", 0),
        ("always thinking", r"Perhaps \boxed{5}.</think>\boxed{7}<|im_end|>", 1),
        ("always thinking", "I end in <answer>5</answer>.</think><answer>7</answer>", 1),
        ("qwen3", "<think>I end in <answer>5</answer>.</think><answer>7</answer><answer>5</answer>", 1),
        ("smollm3", r"\boxed{7}<|im_end|>", 1),  # its system message only mentions <think>
        ("gpt-oss", ANALYSIS + r"Perhaps \boxed{7}, but", 0),
        ("gpt-oss", ANALYSIS + r"</think>\boxed{7}<|end|>", 0),
        ("gpt-oss", ANALYSIS + "<answer>7</answer>" + FINAL + "I give up.<|return|>", 0),
        ("gpt-oss", r"<|channel|>commentary to=final<|message|>\boxed{7}<|call|>", 0),
        ("gpt-oss", ANALYSIS + "<answer>5</answer>" + FINAL + r"\boxed{7}<|return|>", 1),
    ],
)
def test_only_an_answer_outside_the_draft_scores(sources, play, name, reply, score):
    assert play(sources[name], reply).score == score


def test_a_question_that_mentions_the_tag_opens_no_draft(tmp_path, play):
    source = ModelSource(write_model(tmp_path / "model", None, ["<stop>"]))
    keys = {"chat_template": "plain", "prompt_template": "{question} Use no <think>"}
    assert play(source, r"\boxed{7}<stop>", **keys).score == 1


@pytest.mark.parametrize("opened", ["", "[THINK]"])
def test_a_draft_between_special_tokens_is_not_graded(tmp_path, play, opened):
    special = [*TEMPLATES["llama3"][1], "[THINK]", "[/THINK]"]
    source = ModelSource(write_model(tmp_path / "model", TEMPLATES["llama3"][0] + opened, special))
    draft = "[THINK]".removeprefix(opened) + r"\boxed{7}"
    replies = draft, draft + "[/THINK]No idea.", draft + r"[/THINK]\boxed{7}"
    assert [play(source, reply).score for reply in replies] == [0, 0, 1]


def test_a_model_whose_drafts_cannot_be_told_from_answers_is_refused(tmp_path):
    template = "{% for m in messages %}{{ m.reasoning_content }}<|aloud|>{{ m.content }}<|over|>{% endfor %}"
    with pytest.raises(UserError, match=r"ends a draft with '<\|aloud\|>'"):
        Chat(ModelSource(write_model(tmp_path, template, ["<|over|>", "<|aloud|>"])))


def test_the_end_of_a_channel_stops_no_sampler(sources):
    source = sources["gpt-oss"]
    stops = source.tokenizer.convert_ids_to_tokens(list(Chat(source).stop_tokens))
    assert set(stops) == {"<|return|>", "<|call|>"}


def test_a_reward_function_gets_the_tag_that_the_template_opened(sources, tmp_path, monkeypatch):
    (tmp_path / "seen_replies.py").write_text(
        "seen = []\n"
        "def note(completions, completion_ids):\n"
        "    seen.extend(zip(completions, completion_ids))\n"
        "    return [0.0]\n"
    )
    (tmp_path / "q.jsonl").write_text(json.dumps({"question": "3+4?", "answer": "7"}))
    monkeypatch.syspath_prepend(tmp_path)
    source = sources["always thinking"]
    values = spec_for(source.folder, reply_tokens=50).model_dump()
    rules = {"data": str(tmp_path / "q.jsonl"), "reward": "seen_replies:note"}
    spec = RunSpec.model_validate(
        values | {"environment": "freshper.envs.tasks.data:DataTask", "rules": rules}
    )
    reply = source.tokenizer.encode("hm</think>7<|im_end|>")
    Collector(spec, Chat(source), Parrot(reply)).play([Task(0, "train", 0)])
    assert __import__("seen_replies").seen == [("<think>\nhm</think>7", reply)]


@pytest.mark.parametrize("lock_step", [False, True])
def test_a_sampler_goes_on_past_an_answer_in_a_draft(text_model, monkeypatch, lock_step):
    monkeypatch.setattr(type(make("frozenlake", "mini")), "needs_lock_step", lock_step)
    opening = "{% if add_generation_prompt %}"
    template = ModelSource(text_model).chat_template.replace(opening, opening + "<think>")
    engines = trainer_for(text_model, chat_template=template, max_turns=2).engines
    engines.sync_weights()
    episodes = engines.collector.play([Task(number, "train", number) for number in range(8)])
    tokenizer = engines.collector.chat.tokenizer
    assert any("</answer><|im_end|>" in tokenizer.decode(one.tokens[one.is_action]) for one in episodes)
    for episode, scored in zip(episodes, engines.learner.score(episodes), strict=True):
        assert episode.measures["valid"] == 0 and max(episode.reply_lengths) <= 6
        np.testing.assert_allclose(episode.logprobs, scored.logprobs, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "start"), [("always thinking", "</think>"), ("gpt-oss", "<|channel|>final<|message|>")]
)
def test_a_warm_start_answers_outside_the_draft(sources, name, start):
    env, tokenizer = make("gsm8k", "mini"), sources[name].tokenizer
    episode = demonstration_episode(env, Chat(sources[name]), seed=0, mistake_rate=0, context=999)
    assert tokenizer.decode(episode.tokens[episode.is_action]) == start + env.solve() + tokenizer.eos_token


@pytest.mark.parametrize(
    ("name", "reply", "keys", "warnings"),
    [
        ("qwen3", "<think>hm</think>5<|im_end|>", {}, 1),
        ("qwen3", "5<|im_end|>", {"chat_template_kwargs.enable_thinking": False}, 1),
        ("always thinking", "hm</think>5<|im_end|>", {}, 1),
        ("gpt-oss", ANALYSIS + "hm" + FINAL + "5<|return|>", {}, 1),
        ("qwen3", "5<|im_end|>", {}, 0),
        ("qwen3", "<think>hm</think>5<|im_end|>", {"max_turns": 1}, 0),
        ("smollm3", "<think>hm</think>5<|im_end|>", {}, 0),
        ("smollm3", "5<|im_end|>", {"system_prompt": "/no_think"}, 0),
    ],
)
def test_drafts_that_the_template_would_drop_are_kept_and_that_is_said_once(
    sources, play, monkeypatch, name, reply, keys, warnings
):
    said = []
    monkeypatch.setattr("freshper.rollout.chat.log.warning", said.append)
    episode = play(sources[name], reply, reply, reply, **keys)
    assert sources[name].tokenizer.decode(episode.tokens).count(reply) == len(episode.rewards)
    assert len(said) == warnings and all("drafts of earlier turns" in one for one in said)


@pytest.mark.parametrize(
    ("template", "fault"),
    [
        ("{{ messages[-1].content }}", "drops one of system, user"),
        ("{{ raise_exception('no') if messages[0].role == 'system' }}", "refuses system, user: no"),
        ("{% for %}", "chat_template: it refuses"),
        ("chatml", r"<\|im_end\|>, which is not one of the model's special tokens"),
        (None, "has no chat template.* set chat_template to plain"),
    ],
)
def test_a_template_that_cannot_show_the_chat_is_refused(tmp_path, template, fault):
    source = ModelSource(write_model(tmp_path, None, ["<stop>"]))
    with pytest.raises(UserError, match=fault):
        Chat.for_run(spec_for(tmp_path, chat_template=template), source).prompt(Observation("a", system="b"))


def test_a_template_for_one_question_serves_a_task_of_one_turn(tmp_path, play):
    source = ModelSource(write_model(tmp_path / "model", None, ["<stop>"]))
    template = "Q: {{ messages[-1].content }} A:"
    assert play(source, r"\boxed{7}<stop>", chat_template=template).stop == "finished"
    with pytest.raises(UserError, match="drops one of user, assistant, user"):
        play(source, "5<stop>", "7<stop>", chat_template=template)


def test_a_base_model_trains_with_a_given_template_and_its_policy_carries_it(text_model, tmp_path):
    base = shutil.copytree(text_model, tmp_path / "base")
    (base / "chat_template.jinja").rename(tmp_path / "mine.jinja")
    settings = json.loads((base / "tokenizer_config.json").read_text())
    (base / "tokenizer_config.json").write_text(json.dumps(settings | {"eos_token": "<|endoftext|>"}))
    GenerationConfig().save_pretrained(base)
    warm_start = resolve("frozenlake").warm_start.model_dump() | {"reaches": 0, "check_episodes": 2}
    keys = {"chat_template": str(tmp_path / "mine.jinja"), "iterations": 1, "warm_start": warm_start}
    policy = train(tmp_path / "run", spec_for(base, **keys)) / "policy"
    tokenizer = AutoTokenizer.from_pretrained(policy)
    assert tokenizer.chat_template == (tmp_path / "mine.jinja").read_text()
    assert (
        tokenizer.convert_tokens_to_ids("<|im_end|>") in GenerationConfig.from_pretrained(policy).eos_token_id
    )

    (tmp_path / "mine.jinja").write_text(tokenizer.chat_template + "Now: ")
    with pytest.raises(UserError, match="chat_template"):
        train(tmp_path / "run", spec_for(base, **keys))


def test_the_keys_are_stored_only_when_set_and_make_other_start_weights(tmp_path):
    plain = resolve("frozenlake")
    assert {key for key in plain.model_dump() if key.startswith("chat")} == {"chat_template_kwargs"}
    for keys in ({"chat_template": "plain"}, {"chat_template_date": "2025-03-04"}):
        spec = resolve("frozenlake", overrides=keys)
        (tmp_path / "spec.yaml").write_text(spec.to_yaml())
        assert read_spec(tmp_path / "spec.yaml") == spec
        assert setup_folder(spec) != setup_folder(plain)


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"chat_template": "lost.jinja"}, "chat_template: cannot read 'lost.jinja'.* plain, chatml"),
        ({"chat_template": "notes.txt"}, "notes.txt is not a Jinja template"),
        ({"chat_template_date": "today"}, "chat_template_date: expected a year, month and day"),
    ],
)
def test_a_bad_template_or_date_is_refused_as_the_spec_is_made(tmp_path, keys, fault):
    (tmp_path / "notes.txt").write_text("Question:")
    keys = {key: value.replace("notes", str(tmp_path / "notes")) for key, value in keys.items()}
    with pytest.raises(UserError, match=fault):
        resolve("frozenlake", overrides=keys)
