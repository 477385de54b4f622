"""v2/every_method.tar.xz holds what commit ad2016a made of every method and backbone. Never regenerate it."""

import json
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
from support import metrics, train

from freshper.runs.migrations import read_spec

FIXTURES = Path(__file__).parent
with tarfile.open(FIXTURES / "v2/every_method.tar.xz") as archive:
    RUNS = json.load(archive.extractfile("runs.json"))
    STOPPED = sorted({name.split("/")[1] for name in archive.getnames() if name.startswith("stopped/")})


@pytest.fixture(autouse=True)
def _unpacked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(FIXTURES / "v2/every_method.tar.xz", filter="data")
    shutil.copytree(FIXTURES / "v1/model", "model")
    monkeypatch.delitem(sys.modules, "lottery", raising=False)


def assert_as_released(folder, name):
    """Another processor rounds differently. The checksums of the draws, and the counts, must be equal."""
    bins = [json.loads(path.read_text())["bins"] for path in folder.glob("staleness.json")] or [[]]
    expected = RUNS[name]["metrics"] + RUNS[name]["staleness"]
    for ours, theirs in zip(metrics(folder) + bins[0], expected, strict=True):
        rounded = {key: pytest.approx(v, rel=0.01, abs=1e-4) for key, v in theirs.items() if type(v) is float}
        assert {key: ours.get(key) for key in theirs} == theirs | rounded


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_a_released_spec_gives_its_released_metrics(name):
    Path("stored.yaml").write_text(RUNS[name]["spec"])
    assert_as_released(train(Path("run"), read_spec(Path("stored.yaml"))), name)


@pytest.mark.parametrize("name", STOPPED)
def test_a_half_done_released_run_ends_as_it_would_have(name):
    folder = Path("stopped", name)
    assert_as_released(train(folder, read_spec(folder / "spec.yaml")), name)
    assert json.loads((folder / "provenance.json").read_text())["starts"][-1]["iteration"] == 3
