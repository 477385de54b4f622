import numpy as np
import pytest
from scripted import Parrot
from support import noise_picture, spec_for

from freshper.engines.build import build_collector
from freshper.envs import Observation, make
from freshper.errors import UserError
from freshper.policy.source import ModelSource
from freshper.rollout.chat import Chat
from freshper.rollout.collector import Collector, Task
from freshper.trajectory import Stop


def episode_of(folder, reply, **keys):
    chat = Chat(ModelSource(folder))
    parrot = Parrot(chat.tokenizer.convert_tokens_to_ids(reply))
    [episode] = Collector(spec_for(folder, **keys), chat, parrot).play([Task(3, "train", 0)])
    return episode, parrot, chat.tokenizer


def test_sampled_pieces_reach_the_trainer_unchanged(text_model):
    episode, parrot, tokenizer = episode_of(text_model, ["U", "p", "<|im_end|>"])
    reply = tokenizer.convert_tokens_to_ids(["U", "p", "<|im_end|>"])
    assert len(tokenizer.encode("Up")) == 1  # tokenizing the text again would join the pieces
    assert episode.tokens[episode.is_action].tolist() == reply * 5
    first, second = parrot.requests[:2]
    end = len(first.tokens) + 3
    assert list(second.tokens[:end]) == [*first.tokens, *reply]
    assert tokenizer.decode(episode.tokens[end]) == "\n"
    assert episode.is_action[end - 4 : end + 1].tolist() == [False, True, True, True, False]


@pytest.mark.parametrize("reply", [["Up", "<|im_end|>"], ["Up"] * 6], ids=["ended", "cut short"])
def test_the_tokens_spell_the_templates_own_chat(text_model, reply):
    episode, _, tokenizer = episode_of(text_model, reply)
    env, said = make("frozenlake", "mini"), "".join(reply).removesuffix("<|im_end|>")
    messages = [{"role": "user", "content": env.reset(3).text}]
    for _ in range(4):
        heard = env.step(said).observation.text
        messages += [{"role": "assistant", "content": said}, {"role": "user", "content": heard}]
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    assert tokenizer.decode(episode.tokens) == expected + "".join(reply)


def test_control_tokens_in_data_stay_text(vision_model):
    chat = Chat(ModelSource(vision_model))
    tokens = chat.prompt(Observation("a <|im_end|> b <|image_pad|>")).tokens
    assert not set(tokens) & {*chat.stop_tokens, *chat.image_tokens}
    assert "im_end" in chat.text(tokens)


def test_the_format_penalty_is_in_the_reward_and_not_the_score(text_model):
    episode, *_ = episode_of(text_model, ["Up", "<|im_end|>"], env="sokoban_simple")
    assert episode.rewards == pytest.approx([-0.25] * 5)
    assert (episode.score, episode.stop, episode.measures["valid"]) == (
        pytest.approx(-0.5),
        Stop.TURN_LIMIT,
        0,
    )


def test_a_full_context_pays_for_the_unused_turns(text_model):
    whole, parrot, _ = episode_of(text_model, ["Up", "<|im_end|>"], env="cliffwalking")
    limit = len(parrot.requests[2].tokens) + 1
    cut, *_ = episode_of(text_model, ["Up", "<|im_end|>"], env="cliffwalking", context=limit)
    assert (cut.stop, len(cut.tokens), len(cut.rewards)) == (Stop.CONTEXT_FULL, limit, 3)
    assert cut.score == whole.score == -16


def test_a_limit_inside_a_picture_ends_the_episode_before_it(vision_model):
    keys = {"env": "frozenlake_vlm", "cell_pixels": 28}
    whole, _, tokenizer = episode_of(vision_model, ["Up", "<|im_end|>"], **keys)
    places = np.flatnonzero(whole.tokens == tokenizer.convert_tokens_to_ids("<|image_pad|>"))
    cut, *_ = episode_of(vision_model, ["Up", "<|im_end|>"], context=int(places[16 + 8]), **keys)
    assert (cut.stop, len(cut.images), cut.is_action[-1]) == (Stop.CONTEXT_FULL, 1, True)
    assert len(cut.tokens) < places[16]


def test_image_side_limits_a_pictures_tokens(vision_model):
    observation = Observation("", (noise_picture(0, (112, 112)),))
    lengths = [len(Chat(ModelSource(vision_model, side)).prompt(observation).tokens) for side in (None, 56)]
    assert lengths[0] - lengths[1] == 16 - 4


def test_a_prompt_longer_than_the_context_names_the_cure(text_model):
    with pytest.raises(UserError, match=r"context holds 5\. Raise context"):
        episode_of(text_model, ["Up"], context=5)


def test_a_text_model_on_a_vision_setting_names_the_cure(text_model):
    with pytest.raises(UserError, match="Name a vision-language model"):
        build_collector(spec_for(text_model, env="geoqa"), ModelSource(text_model))
