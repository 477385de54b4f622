"""Stored and published runs beside today's.

Each archive in provenance/ is a project whose method, reward and environment were edited between two seeds,
with the edit accepted, by a release that wrote that version of provenance.json.
"""

import json
import shutil
import sys
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT, edit
from tuned_study import started, train_all

from freshper.cli import join as joining
from freshper.config.resolve import resolve
from freshper.data.cache import is_whole
from freshper.report import collect
from freshper.runs.migrations import FIRST_PROTOCOL
from freshper.runs.provenance import protocol_of
from freshper.tuning.records import read_records, write_records

FIXTURES = Path(__file__).parent


def restart():
    for name in [name for name in sys.modules if name.startswith("kept_")]:
        del sys.modules[name]


@pytest.fixture(params=["v1", "v2"])
def project(request, tmp_path, monkeypatch):
    with tarfile.open(FIXTURES / f"provenance/{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    shutil.copytree(FIXTURES / "v1/model", tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    restart()


def test_a_stored_study_with_accepted_edits_takes_a_new_seed_and_notices_a_new_edit(project):
    collect(Path("results/mine"))
    train_all(started(envs="game", seeds=3).runs)
    collect(Path("results/mine"))
    assert pd.read_csv("results/mine/runs.csv").groupby("env").inputs.agg(
        ["size", "nunique"]
    ).values.tolist() == [
        [3, 1],
        [2, 1],
    ]
    for file in ("kept_helper.py", "kept_game.py"):
        edit(Path(file), "1.0", "2.0")
    restart()
    with pytest.raises(SystemExit) as refused:
        started(envs="game")
    for path in ("kept_method:Mine", "kept_reward:score", "kept_game:Game"):
        assert f"the code of {path}" in str(refused.value)


def test_a_run_of_an_earlier_protocol_is_refused_until_that_is_accepted(project):
    for path in Path("results/mine").rglob("provenance.json"):
        path.write_text(path.read_text().replace('"model files"', '"unchecked"'))
    Path("model/chat_template.jinja").write_text("{% for m in messages %}{{ m.content | trim }}{% endfor %}")
    with pytest.raises(SystemExit, match="protocol for chat: version 1 -> 2"):
        started(envs="game")
    started(envs="game", accept_code_change="no reply has a draft")
    started(envs="game")


def test_only_the_runs_that_a_change_can_touch_have_its_version():
    def raised(env, scale="mini", **keys):
        protocol = protocol_of(
            resolve(env, scale=scale, overrides={"model": str(FIXTURES / "v1/model")} | keys)
        )
        return {part for part in FIRST_PROTOCOL if protocol[part] > 1}

    assert not raised("gsm8k") and not raised("frozenlake")
    assert raised("gsm8k", data="rows.csv") == raised("frozenlake", "small") == {"grading"}


@pytest.mark.parametrize(
    ("name", "weights"), [("leaderboard", 3), pytest.param("arena", 8, marks=pytest.mark.slow)]
)
def test_an_untouched_checkout_joins_a_published_study_without_a_warning(
    name, weights, tmp_path, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FRESHPER_SETUPS", "restored after the test")
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(joining, "_train", lambda *_: None)
    monkeypatch.setattr(joining, "_draw_among", lambda *_: "")
    with caplog.at_level("WARNING"):
        joining.join("surprise:Surprise", leaderboard=name)
    assert not caplog.messages
    installed = tmp_path.glob("results/*/start_weights/*/model")
    assert [is_whole(folder) for folder in installed] == [True] * weights


@pytest.mark.parametrize(
    "path", [ROOT / "results/published/pretrained/tuning.json", FIXTURES / "v3/tuning-2.json"]
)
def test_the_records_of_searches_open_whole(path, tmp_path):
    write_records(tmp_path / "again.json", read_records(path))
    before, after = (json.loads(file.read_text())["searches"] for file in (path, tmp_path / "again.json"))
    assert after == [{"made_with": {"protocol": FIRST_PROTOCOL}} | search for search in before]
