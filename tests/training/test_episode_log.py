"""The log of real runs. `assert_same_run` also checks it, wherever a run is stopped, killed or extended."""

import shutil
import zlib

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow import parquet
from support import assert_log_agrees, metrics, spec_for, stop_during, train

from freshper.config.resolve import resolve
from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.plugins import METHODS
from freshper.runs.episode_log import read_episodes, read_uses
from freshper.runs.folder import RunFolder
from freshper.training.train import train as train_in

OWN_KEYS = {"spear": {"replay_threshold": 0.2}, "exgrpo": {"start_at_success": 0}}


def echo_spec(model, method="freshper", max_turns=1, **keys):
    keys = {"group_size": 2, "iterations": 3, "eval_every": 3, "eval_episodes": 4, "temperature": 2} | keys
    values = spec_for(model, method=method, reply_tokens=2, **keys).model_dump()
    return RunSpec(**values | {"environment": "logged_parts:Echo", "rules": {"max_turns": max_turns}})


@pytest.fixture(scope="module")
def whole(text_model, tmp_path_factory):
    return train(tmp_path_factory.mktemp("whole"), echo_spec(text_model, max_turns=2))


@pytest.mark.parametrize("method", METHODS.built_in)
def test_the_log_of_every_method_agrees_with_its_metrics(text_model, tmp_path, method):
    assert_log_agrees(train(tmp_path, echo_spec(text_model, method, **OWN_KEYS.get(method, {}))))
    assert any(read_uses(tmp_path)["is_replay"].to_pylist()) == (method not in ("on_policy", "grpo", "dapo"))
    for episode in read_episodes(
        tmp_path, pc.field("episode").isin(read_uses(tmp_path)["episode"])
    ).to_pylist():
        assert episode["turns"][0]["advantage"] is not None or method == "raft"  # which asks for none


def test_the_log_has_what_the_environment_showed_heard_and_said(whole):
    for episode in read_episodes(whole).to_pylist():
        first, second = episode["turns"]
        assert episode["reference"] == f"answer {episode['problem']}"
        assert first["observation"] == f"S\n\n{episode['problem'] % 100}"
        assert second["observation"] == f"heard {first['reply']}"
        for turn in (first, second):
            assert turn["note"] == f"noted {turn['reply']}"
            assert turn["reward"] == (zlib.crc32(f"{episode['problem']} {turn['reply']}".encode()) % 2 == 0)


def test_a_replay_has_the_priority_that_it_was_drawn_with(whole):
    scores = {row["episode"]: row["score"] for row in read_episodes(whole).to_pylist()}
    for use in read_uses(whole).to_pylist():
        assert use["priority"] == (pytest.approx(scores[use["episode"]]) if use["is_replay"] else None)
        assert use["age"] == use["update"] - 1 - 3 * (use["episode"] // 8)


def test_a_users_method_needs_no_code_to_be_logged(text_model, tmp_path):
    keys = {"keep_best": True, "eval_samples": 2, "test_sets": {"long": {"max_turns": 2}}}
    assert_log_agrees(train(tmp_path, echo_spec(text_model, "logged_parts:WholeGroups", **keys)))
    for use in read_uses(tmp_path, pc.field("is_replay")).to_pylist():
        assert use["priority"] == pytest.approx(use["episode"] // 2 * 2)
        assert use["weight"] == pytest.approx(1 / (1 + use["episode"]))
    for episode in read_episodes(tmp_path).to_pylist():
        is_training = episode["kind"] == "train"
        assert episode["turns"][0]["advantage"] == (episode["episode"] / 8 if is_training else None)
        assert is_training or episode["group"] == episode["problem"]


def test_a_bounded_log_keeps_whole_groups_and_every_use(text_model, whole, tmp_path):
    train(tmp_path, echo_spec(text_model, max_turns=2, log_episodes=3))
    kept, everything = read_episodes(tmp_path), read_episodes(whole).to_pylist()
    assert all(row in everything for row in kept.to_pylist())
    groups = kept.to_pandas().groupby(["kind", "iteration", "group"]).size()
    assert groups["train"].tolist() == [2] * 2 * 3 and groups["eval"].tolist() == [1] * 3 * 2
    assert groups["eval"][0].index.equals(groups["eval"][3].index)
    assert read_uses(tmp_path).equals(read_uses(whole))


def test_the_log_can_be_turned_off_and_on_without_changing_the_run(text_model, whole, tmp_path):
    stop_during(2, tmp_path, echo_spec(text_model, max_turns=2, log_episodes=0))
    assert not (tmp_path / "log").exists()
    assert metrics(train(tmp_path, echo_spec(text_model, max_turns=2))) == metrics(whole)
    assert read_episodes(tmp_path).equals(read_episodes(whole, pc.field("iteration") == 3))


def test_a_retrained_run_sets_its_log_aside(text_model, whole, tmp_path):
    folder = shutil.copytree(whole, tmp_path / "run")
    train_in(echo_spec(text_model, iterations=2), RunFolder(folder), retrain=True)
    assert_log_agrees(folder)
    assert read_episodes(folder / "superseded/1").equals(read_episodes(whole))


def test_a_newer_or_damaged_file_is_named(whole, tmp_path):
    path = next(shutil.copytree(whole / "log", tmp_path / "log").glob("uses/*"))
    parquet.write_table(pa.table({"other": [1]}, metadata={"format": "2"}), path)
    with pytest.raises(UserError, match=f"{path.name}: format 2.*Upgrade freshper"):
        read_uses(tmp_path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UserError, match=f"(?s){path.name}.*delete it"):
        read_uses(tmp_path)


def test_the_longest_paper_run_logs_under_a_gigabyte_and_a_mini_run_logs_all():
    spec = resolve("nq_search", "dapo", "paper")
    assert spec.log_episodes % spec.group_size == 0
    episodes = spec.log_episodes * (spec.iterations + spec.iterations // spec.eval_every + 1)
    assert episodes * spec.context * 4.5 < 0.65e9  # bytes of English text, before compression
    assert "log_episodes" not in resolve("nq_search").to_yaml()
