import json

import pytest
from support import write_setting

from freshper.config.resolve import resolve
from freshper.envs import make
from freshper.errors import UserError
from freshper.policy.source import ModelSource
from freshper.rollout.chat import Chat
from freshper.runs.start_weights import setup_folder
from freshper.training.warm_start import demonstrate, demonstration_episode, start_weights


def test_the_warm_start_stops_inside_the_band(text_model):
    assert (
        0.1 <= json.loads((text_model.parent / "warm_start.json").read_text())["validation"]["success"] <= 0.5
    )


def test_methods_seeds_and_engines_share_start_weights_and_other_rules_do_not():
    home = setup_folder(resolve("frozenlake"))
    assert setup_folder(resolve("frozenlake", "per", seed=4, overrides={"learner": "deepspeed"})) == home
    assert setup_folder(resolve("frozenlake", overrides={"slippery": True})) != home


def test_mistakes_are_shown_but_not_imitated(text_model):
    env, chat, mistakes = make("frozenlake", "mini"), Chat(ModelSource(text_model)), 0
    for seed in range(20):
        turns = list(demonstrate(env, seed, 0.5))
        mistakes += sum(turn.is_mistake for turn in turns)
        episode = demonstration_episode(env, chat, seed, 0.5, context=999)
        taught = chat.text(episode.tokens[episode.is_action]) if episode else ""
        assert taught == "".join(turn.reply for turn in turns if not turn.is_mistake)
    assert mistakes > 5


def test_a_level_out_of_reach_names_the_cure():
    with pytest.raises(UserError, match=r"Raise warm_start\.max_steps"):
        start_weights(resolve("gsm8k", overrides={"warm_start.max_steps": 1}), {})


def test_an_environment_without_a_solver_names_the_cure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_setting(tmp_path, "lottery", "support:Lottery", {"max_turns": 2})
    with pytest.raises(UserError, match="Lottery has no solve"):
        start_weights(resolve("lottery"), {})
