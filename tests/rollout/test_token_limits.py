"""A context that the model cannot hold, and replies that run out of tokens."""

import json
import shutil

import pytest
from chat_templates import TEMPLATES, write_model
from scripted import Parrot
from support import spec_for, train

from freshper.cli.options import spec_for_playing
from freshper.config.resolve import resolve
from freshper.engines.build import build_collector
from freshper.errors import UserError
from freshper.policy.source import ModelSource
from freshper.rollout.chat import Chat
from freshper.rollout.collector import Collector, Task
from freshper.training.outputs import save_samples

YARN = {"rope_type": "yarn", "factor": 4.0}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}


@pytest.mark.parametrize(
    ("rope", "positions"),
    [
        ({}, 1000),
        ({"rope_type": "linear", "factor": 2.0}, 2000),
        (YARN | {"original_max_position_embeddings": 1000}, 4000),  # as Qwen's users are told to add it
        (YARN | {"original_max_position_embeddings": 250}, 1000),  # as gpt-oss has it
        (LLAMA3 | {"original_max_position_embeddings": 100}, 1000),
    ],
)
def test_a_models_positions_allow_for_its_rope_scaling(tmp_path, rope, positions):
    config = {"max_position_embeddings": 1000, "rope_parameters": rope | {"rope_theta": 1e4}}
    source = ModelSource(write_model(tmp_path, *TEMPLATES["qwen3"], **config))
    source.check_context(positions)
    with pytest.raises(UserError, match=f"Set context={positions} or less"):
        build_collector(spec_for(tmp_path, context=positions + 1), source)


@pytest.mark.parametrize("model", ["text_model", "vision_model"])
def test_a_run_with_a_context_above_the_models_positions_is_refused(model, request, tmp_path):
    with pytest.raises(UserError, match="16,385 is more than the 16,384 positions"):
        train(tmp_path / "run", spec_for(request.getfixturevalue(model), context=16_385))


@pytest.mark.parametrize("env", ["gsm8k", "aime", "geoqa", "nq_search"])
def test_the_small_scale_leaves_room_to_work_out_an_answer(env):
    assert resolve(env, scale="small").reply_tokens == 512


@pytest.mark.parametrize(("reply_tokens", "stop", "warnings"), [(32, "reply_cut", 1), (99, "finished", 0)])
def test_an_episode_whose_reply_was_cut_off_is_saved_as_such(
    tmp_path, monkeypatch, reply_tokens, stop, warnings
):
    said = []
    monkeypatch.setattr(
        "freshper.rollout.collector.log.warning", lambda text, *values: said.append(text % values)
    )
    rows = [{"question": f"{n}+{7 - n}?", "answer": "7"} for n in range(40)]
    (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    chat = Chat(ModelSource(write_model(tmp_path / "model", *TEMPLATES["qwen3"])))
    spec = spec_for("any", "gsm8k", data=str(tmp_path / "q.jsonl"), reply_tokens=reply_tokens, keep_best=True)
    collector = Collector(spec, chat, Parrot(chat.reply(r"It is \boxed{7}. I have checked this sum twice.")))
    for split in ("validation", "test"):  # a warm start's checks give no warning
        save_samples(collector.play([Task(0, split, 0)]), chat, tmp_path, "final")
    assert json.loads((tmp_path / "final.jsonl").read_text())["stop"] == stop
    assert len(said) == warnings and all("reply_tokens=32" in one for one in said)


def test_only_a_miniature_is_played_at_the_mini_scale_unasked(text_model, tmp_path):
    copy = str(shutil.copytree(text_model, tmp_path / "copy"))
    assert spec_for_playing("gsm8k", None, 0, copy, []).scale == "mini"
    with pytest.raises(UserError, match="Add --scale small"):
        spec_for_playing("gsm8k", None, 0, "HuggingFaceTB/SmolLM2-135M-Instruct", [])
