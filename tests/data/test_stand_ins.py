import shutil

import pytest

from freshper.config.study import Study
from freshper.envs import env_factory
from freshper.errors import UserError


def rehearsed(env):
    return env_factory(next(iter(Study.load("rehearsal_cpu", {"envs": env}).runs().values())))()


def test_without_the_rows_the_message_names_their_variable(monkeypatch):
    monkeypatch.delenv("FRESHPER_TEST_DATA", raising=False)
    with pytest.raises(UserError, match=r"gsm8k/train.jsonl in the folder that FRESHPER_TEST_DATA names"):
        rehearsed("gsm8k").prepare()


@pytest.mark.download
def test_nq_is_searched_through_a_gzipped_tar_and_an_index_in_two_parts(real_data, tmp_path, monkeypatch):
    for name in ("questions", "corpus"):
        lines = (real_data / f"nq/{name}.jsonl").read_bytes().splitlines(keepends=True)
        (tmp_path / "nq").mkdir(exist_ok=True)
        (tmp_path / f"nq/{name}.jsonl").write_bytes(b"".join(lines[:10]))
    monkeypatch.setenv("FRESHPER_TEST_DATA", str(tmp_path))
    env = rehearsed("nq_search")
    env.prepare()
    shutil.rmtree(tmp_path / "nq")  # a compute node needs only the cache
    assert "first nobel prize" in env.reset(0, "test").text
    found = env.step("<search>who got the first nobel prize in physics</search>").observation.text
    assert found.startswith('<information>"List of Nobel laureates in Physics"')
    assert {path.name for path in tmp_path.glob("cache/stand-in-*/part_*")} == {"part_aa", "part_ab"}
