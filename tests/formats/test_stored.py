"""Each vN folder holds what a release with that format wrote. Never regenerate one: add another."""

import json
import re
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file
from support import metrics, train

from freshper.errors import UserError
from freshper.policy.source import ModelSource
from freshper.policy.vision import from_png
from freshper.ranks import Ranks
from freshper.report import collect, draw
from freshper.runs.episode_log import read_episodes, read_uses
from freshper.runs.folder import RunFolder
from freshper.runs.migrations import read_spec, read_spec_values
from freshper.training import checkpoints
from freshper.training.trainer import Trainer

FIXTURES = Path(__file__).parent


@pytest.fixture(params=["v1", "v2", "v3"])
def stopped(request, tmp_path, monkeypatch):
    """The folder of a study's stopped run. Its other run has finished."""
    monkeypatch.chdir(shutil.copytree(FIXTURES / request.param, tmp_path / "copy"))
    shutil.copytree(FIXTURES / "v1/model", "model", dirs_exist_ok=True)
    return next(Path("study").rglob("checkpoints")).parent


def test_a_checkpoint_opens_whole(stopped):
    trainer = Trainer(read_spec(stopped / "spec.yaml"), ModelSource("model"), Ranks())
    rows = checkpoints.resume(trainer, RunFolder(stopped))
    assert rows == [json.loads(line) for line in (stopped / "metrics.jsonl").read_text().splitlines()]
    assert (trainer.counts.iteration, trainer.counts.updates) == (2, 6)
    stored = load_file(stopped / "checkpoints/000002/learner-0-0.safetensors")
    for name, parameter in trainer.engines.learner.engine.policy.stored_parameters():
        for part, value in trainer.engines.learner.engine.state(parameter).items():
            assert value.equal(stored[f"{name}/{part}"])
    entries = trainer.parts.method.buffer.state()[0]
    assert [(entry.id, entry.birth) for entry in entries] == [(1, 0), (2, 3), (3, 3)]
    for entry in entries:
        assert from_png(entry.images[0]).size == (28, 28)
        assert entry.birth_logprobs == pytest.approx(entry.logprobs, abs=1e-5)


def test_a_stopped_run_finishes_and_joins_its_study(stopped):
    before = metrics(stopped)
    assert len(read_episodes(stopped)) == len(read_uses(stopped)) == 0
    *kept, last = metrics(train(stopped, read_spec(stopped / "spec.yaml")))
    assert kept == before and last["iteration"] == 3
    assert last.get("episodes_trained") == (18 if "episodes_trained" in before[0] else None)
    assert read_episodes(stopped)["episode"].drop_null().to_pylist() == [4, 5]
    assert read_uses(stopped)["update"].unique().to_pylist() == [7, 8, 9]
    collect(Path("study"))
    assert Path("study/runs.csv").read_text().count("complete") == 2


def test_a_log_of_format_1_opens_whole():
    episodes, uses = read_episodes(FIXTURES / "log1").to_pylist(), read_uses(FIXTURES / "log1").to_pylist()
    assert {"episodes": episodes, "uses": uses} == json.loads((FIXTURES / "log1/rows.json").read_text())


def test_curves_draw_without_their_runs(stopped):
    shutil.rmtree("study/runs")
    assert "1 of these 2 runs" in draw(Path("study"), Path("figures"))
    assert Path("figures/vision.png").exists()


def test_a_spec_from_a_later_release_is_refused(stopped):
    spec = stopped / "spec.yaml"
    spec.write_text(re.sub(r"format: \d", "format: 99", spec.read_text()))
    with pytest.raises(UserError, match="Upgrade freshper"):
        read_spec(spec)


def test_reports_read_a_spec_as_the_trainer_does(stopped):
    for path in Path("study").rglob("spec.yaml"):
        assert read_spec_values(path) == read_spec(path).model_dump()


def test_a_report_reads_the_spec_of_a_method_that_is_not_installed(stopped):
    spec = stopped / "spec.yaml"
    spec.write_text(re.sub(r"(?m)^method: .*", "method: absent:Mine\nboost: 2", spec.read_text()))
    values = read_spec_values(spec)
    assert (values["method"], values["boost"], values["lag"]) == ("absent:Mine", 2, 0)
