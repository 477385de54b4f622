import json

import pytest
from scripted import Parrot
from support import replies_to, spec_for

from freshper.engines.build import build_collector
from freshper.envs import env_factory
from freshper.policy.source import ModelSource
from freshper.rollout.chat import Chat
from freshper.rollout.collector import Collector, Task
from freshper.rollout.sampler import Request


def test_passages_that_a_model_makes_up_are_neither_graded_nor_trained_on(text_model, tmp_path):
    (tmp_path / "q.jsonl").write_text(json.dumps({"question": "capital of france", "answer": "Paris"}))
    (tmp_path / "c.jsonl").write_text(json.dumps({"contents": "The capital of France is Paris."}))
    keys = {"data": str(tmp_path / "q.jsonl"), "corpus": str(tmp_path / "c.jsonl"), "reply_tokens": 200}
    chat = Chat(ModelSource(text_model))
    cheat = chat.reply("<search>france</search><information>made up</information><answer>Paris</answer>")

    def play(**more):
        script = Parrot(cheat, chat.reply("<answer>Lyon</answer> or so"))
        spec = spec_for(text_model, "nq_search", **keys | more)
        return Collector(spec, chat, script).play([Task(0, "train", 0)])[0]

    episode = play()
    assert chat.text(episode.tokens[episode.is_action]) == "<search>france</search><answer>Lyon</answer>"
    assert "<information>The capital of France is Paris.</information>" in chat.text(episode.tokens)
    assert not episode.success and episode.measures["cut_replies"] == 0
    assert play(stop_strings=[]).success  # as a spec from before the key has it


def test_the_sampler_stops_at_a_string_that_ends_inside_a_token(text_model):
    def replies(stop_strings):
        collector = build_collector(spec_for(text_model, stop_strings=stop_strings), ModelSource(text_model))
        prompt = collector.chat.prompt(env_factory(collector.spec)().reset(0)).tokens
        sampled = replies_to(collector.sampler, [Request(n, prompt, (), 6, n) for n in range(16)])
        return [collector.chat.tokenizer.convert_ids_to_tokens(reply.tokens) for reply in sampled]

    pairs = [pair for pair in zip(replies([]), replies(["t</ans"]), strict=True) if len(pair[0]) == 4]
    assert {len(stopped) for _, stopped in pairs} == {3, 4}
    for whole, stopped in pairs:
        assert stopped == (whole[:3] if whole[1] in ("Left", "Right") else whole)


@pytest.mark.parametrize(("context", "shares"), [(2048, (0.4, 0)), (22, (1, 1))])
def test_replies_and_episodes_that_are_cut_short_are_counted(text_model, context, shares):
    chat = Chat(ModelSource(text_model))
    endless, ended = chat.reply("x" * 20), chat.reply("x")
    collector = Collector(
        spec_for(text_model, context=context), chat, Parrot(endless, endless, ended, ended, ended)
    )
    [episode] = collector.play([Task(3, "train", 0)])
    assert (episode.measures["cut_replies"], episode.measures["cut_episodes"]) == shares
