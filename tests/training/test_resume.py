import errno
import json
import shutil
import threading
import tracemalloc
from dataclasses import asdict

import numpy as np
import pytest
from support import (
    WAYS_TO_TRAIN,
    assert_same_run,
    metrics,
    spec_for,
    stop_during,
    train,
    trainer_for,
    trajectory,
)

from freshper.errors import UserError
from freshper.runs.folder import RunFolder
from freshper.training import checkpoints, episode_files
from freshper.trajectory import Usage

# The buffer wraps in the third iteration.
KEYS = {"iterations": 6, "capacity": 20, "method": "freshper_is", "tau": 4, "checkpoint_every": 2}


@pytest.fixture(scope="module")
def spec(text_model):
    return spec_for(text_model, **KEYS)


@pytest.fixture(scope="module")
def undisturbed(spec, tmp_path_factory):
    return train(tmp_path_factory.mktemp("undisturbed"), spec)


def starts(folder):
    return [start["iteration"] for start in json.loads((folder / "provenance.json").read_text())["starts"]]


def saved(folder):
    return sorted(path.name for path in (folder / "checkpoints").iterdir())


def test_a_stopped_run_goes_on_as_if_undisturbed(spec, undisturbed, tmp_path):
    stop_during(3, tmp_path, spec)
    assert_same_run(train(tmp_path, spec), undisturbed)
    assert starts(tmp_path) == [0, 3] and "replay_checksum" in metrics(tmp_path)[-1]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["freshper_is", *WAYS_TO_TRAIN])
def test_every_way_to_train_resumes_exactly_with_pictures(vision_model, tmp_path, way):
    keys = KEYS | {"iterations": 5, "eval_every": 4, "max_turns": 2} | WAYS_TO_TRAIN.get(way, {})
    spec = spec_for(vision_model, env="frozenlake_vlm", **keys)
    stop_during(3, tmp_path / "stopped", spec)
    assert_same_run(train(tmp_path / "stopped", spec), train(tmp_path / "whole", spec))
    assert all(row["grad_norm"] > 0 for row in metrics(tmp_path / "whole")[1:])


@pytest.mark.parametrize("damage", ["flipped byte", "lost file", "torn manifest"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(spec, undisturbed, tmp_path, caplog, damage):
    stop_during(5, tmp_path, spec)
    assert saved(tmp_path) == ["000004", "000005"]
    newest = tmp_path / "checkpoints/000005"
    assert {path.suffix for path in newest.iterdir()} == {".json", ".safetensors"}
    if damage == "flipped byte":
        content = bytearray((newest / "learner-0-0.safetensors").read_bytes())
        content[-9] ^= 1
        (newest / "learner-0-0.safetensors").write_bytes(content)
    elif damage == "lost file":
        (newest / "parts.safetensors").unlink()
    else:
        (newest / "manifest.json").write_text('{"form')
    assert_same_run(train(tmp_path, spec), undisturbed)
    assert starts(tmp_path) == [0, 4] and "000005 is damaged" in caplog.text


def test_a_checkpoint_from_a_later_release_is_kept_and_refused(spec, tmp_path):
    stop_during(1, tmp_path, spec)
    (tmp_path / "checkpoints/000001/manifest.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match="Upgrade freshper"):
        train(tmp_path, spec)
    assert saved(tmp_path) == ["000001"]


def test_a_full_disk_stops_the_run_and_keeps_the_last_checkpoint(spec, undisturbed, tmp_path, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    stop_during(1, tmp_path, spec)
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"No space left.*free some disk"):
        patch.setattr(checkpoints, "save_parts", no_room)
        train(tmp_path, spec)
    assert saved(tmp_path) == ["000001"] and "No space" in (tmp_path / "error.txt").read_text()
    assert_same_run(train(tmp_path, spec), undisturbed)


def test_a_second_trainer_is_refused(spec, tmp_path):
    with RunFolder(tmp_path).claimed(), pytest.raises(UserError, match="another trainer"):
        train(tmp_path, spec)


def test_a_changed_spec_is_refused_with_the_keys_that_differ(text_model, undisturbed):
    before = {path: path.read_bytes() for path in undisturbed.glob("*.*") if path.name != ".lock"}
    with pytest.raises(
        UserError, match=r"(?s)rules.size: 4 -> 5\n.*iterations: 6 -> 9\n.*cannot be extended"
    ):
        train(undisturbed, spec_for(text_model, **KEYS | {"iterations": 9, "size": 5}))
    assert before == {path: path.read_bytes() for path in before}


def test_a_run_that_ran_out_of_memory_resumes_with_smaller_micro_batches(text_model, spec, tmp_path):
    stop_during(3, tmp_path, spec)
    train(tmp_path, spec_for(text_model, **KEYS, micro_batch_tokens=64))
    recorded = json.loads((tmp_path / "provenance.json").read_text())["starts"]
    assert [(s["iteration"], s["execution"]["micro_batch_tokens"]) for s in recorded] == [(0, 4096), (3, 64)]


def test_a_run_does_not_resume_on_other_start_weights(text_model, undisturbed, tmp_path):
    model = shutil.copytree(text_model, tmp_path / "model")
    stop_during(1, tmp_path / "run", spec_for(model, **KEYS))
    shutil.copy(undisturbed / "policy/model.safetensors", model)
    with pytest.raises(UserError, match="the start weights: "):
        train(tmp_path / "run", spec_for(model, **KEYS))


def test_a_lost_result_is_written_again_without_training(spec, undisturbed, tmp_path):
    folder = shutil.copytree(undisturbed, tmp_path / "copy")
    (folder / "result.json").unlink()
    assert (train(folder, spec) / "result.json").read_text() == (undisturbed / "result.json").read_text()


@pytest.mark.slow
def test_a_buffer_takes_little_more_than_its_raw_bytes_and_reloads_equal(tmp_path):
    rng, replies = np.random.default_rng(0), [range(128)] * 3
    tracemalloc.start()
    buffer = []
    for n in range(1100):
        per_token = {name: rng.random(384, np.float32) for name in ("logprobs", "returns", "advantages")}
        usage = Usage(rng.random(384, np.float32) if n % 2 else None, replays=n % 3)
        buffer.append(
            trajectory(range(1614), replies, id=n, birth=n // 7, problem=n, usage=usage, **per_token)
        )
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1.5 * 1100 * (2000 * 5 + 384 * 16)
    episode_files.save_episodes(buffer, tmp_path)
    for ours, theirs in zip(buffer, episode_files.load_episodes(tmp_path), strict=True):
        np.testing.assert_equal(asdict(ours), asdict(theirs))


def test_training_goes_on_while_a_checkpoint_is_written(text_model, tmp_path, monkeypatch):
    trainer, run, released = trainer_for(text_model, **KEYS), RunFolder(tmp_path / "slow"), threading.Event()
    for _ in range(2):
        trainer.iterate()
    checkpoints.save(trainer, [], RunFolder(tmp_path / "at once"))
    write = episode_files.save_file
    monkeypatch.setattr(episode_files, "save_file", lambda *words: released.wait(60) and write(*words))
    saver = checkpoints.Saver(trainer, run)
    saver.start([])
    trainer.iterate()
    assert not run.saved()
    released.set()
    saver.wait()
    manifests = [json.loads(path.read_text()) for path in tmp_path.glob("*/checkpoints/000002/manifest.json")]
    assert len(manifests) == 2 and manifests[0] == manifests[1]  # which hold each file's checksum


@pytest.mark.parametrize(("minutes", "expected"), [(1e-9, ["000002", "000003"]), (600, ["000003"])])
def test_checkpoints_follow_the_clock_and_the_notice(text_model, tmp_path, minutes, expected):
    stop_during(3, tmp_path, spec_for(text_model, checkpoint_every=None, checkpoint_minutes=minutes))
    assert saved(tmp_path) == expected


def test_a_write_that_fails_in_the_background_stops_the_run(spec, tmp_path, monkeypatch):
    monkeypatch.setattr(episode_files, "save_file", lambda _, path: (path / "no folder").write_text(""))
    with pytest.raises(UserError, match=r"cannot write the checkpoint .*000002"):
        train(tmp_path, spec)
    assert saved(tmp_path) == []
