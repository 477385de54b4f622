"""Each vN folder holds what a release with that format wrote. Never regenerate one: add another."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file
from support import metrics, train

from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.policy.source import ModelSource
from freshper.policy.vision import from_png
from freshper.ranks import Ranks
from freshper.report import collect, draw
from freshper.runs.folder import RunFolder
from freshper.training import checkpoints
from freshper.training.loop import Trainer

STOPPED = Path("study/runs/frozenlake_vlm/freshper-tau30/seed0")


@pytest.fixture(autouse=True, params=["v1"])
def _stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "copy"))


def test_a_checkpoint_opens_whole():
    trainer = Trainer(RunSpec.read(STOPPED / "spec.yaml"), ModelSource("model"), Ranks())
    rows = checkpoints.resume(trainer, RunFolder(STOPPED))
    assert rows == [json.loads(line) for line in (STOPPED / "metrics.jsonl").read_text().splitlines()]
    assert (trainer.counts.iteration, trainer.counts.updates) == (2, 6)
    stored = load_file(STOPPED / "checkpoints/000002/learner-0-0.safetensors")
    for name, parameter in trainer.learner.engine.policy.network.named_parameters():
        for part, value in trainer.learner.engine.state(parameter).items():
            assert value.equal(stored[f"{name}/{part}"])
    episodes = [entry.episode for entry in trainer.reuse.store.state()[0]]
    assert len(episodes) == 3 and all(from_png(e.images[0]).size == (28, 28) for e in episodes)


def test_a_stopped_run_finishes_and_joins_its_study():
    before = metrics(STOPPED)
    *kept, last = metrics(train(STOPPED, RunSpec.read(STOPPED / "spec.yaml")))
    assert kept == before and last["iteration"] == 3
    collect(Path("study"))
    assert Path("study/runs.csv").read_text().count("complete") == 2


def test_curves_draw_without_their_runs():
    shutil.rmtree("study/runs")
    assert "1 of these 2 runs" in draw(Path("study"), Path("figures"))
    assert Path("figures/vision.png").exists()


def test_a_spec_from_a_later_release_is_refused():
    spec = STOPPED / "spec.yaml"
    spec.write_text(spec.read_text().replace("format: 1", "format: 3"))
    with pytest.raises(UserError, match="Upgrade freshper"):
        RunSpec.read(spec)
