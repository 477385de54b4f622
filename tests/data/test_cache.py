import os
import subprocess
import sys

import pytest

from freshper.data import cache
from freshper.data.cache import cached, is_whole, seal
from freshper.errors import UserError
from freshper.io import checksum
from freshper.retrieval.bm25 import Bm25Retriever
from freshper.retrieval.corpus import Corpus


def test_processes_that_start_together_build_once(tmp_path):
    script = """
import time
from freshper.data.cache import cached
def build(folder):
    print("built")
    time.sleep(0.3)
    (folder / "file").write_text("whole")
print((cached("kind", "key", build) / "file").read_text())
"""
    processes = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in range(3)]
    lines = [line for process in processes for line in process.communicate()[0].split()]
    assert sorted(lines) == [b"built", b"whole", b"whole", b"whole"]


def test_a_failed_build_leaves_nothing_behind():
    def fail(folder):
        (folder / "half").touch()
        raise OSError("No space left on device")

    with pytest.raises(UserError, match=r"No space left.*FRESHPER_CACHE"):
        cached("kind", "key", fail)
    folder = cached("kind", "key", lambda path: (path / "all").touch())
    assert [file.name for file in folder.glob("[!.]*")] == ["all"]


DAMAGE = {
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-9]),
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "deleted": lambda file: file.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_any_file_of_a_bm25_index_or_its_corpus_is_repaired(jsonl, passages, tmp_path, damage):
    corpus = jsonl(passages)
    fingerprint = Bm25Retriever(Corpus(corpus)).prepare()
    files = [file for kind in ("bm25", "corpus") for file in (tmp_path / "cache").glob(f"{kind}-*/*")]
    assert len(files) > 6
    for file in files:
        DAMAGE[damage](file)
        retriever = Bm25Retriever(Corpus(corpus))
        assert retriever.search(["volcano"], 1)[0][0].contents == passages[2]["contents"], file
        assert retriever.prepare() == fingerprint


def test_a_large_file_is_read_only_once_after_its_time_changes(tmp_path, monkeypatch):
    (index := tmp_path / "index").write_bytes(b"whole")
    seal(tmp_path)
    read = []
    monkeypatch.setattr(cache, "ALWAYS_READ_BYTES", 2)
    monkeypatch.setattr(cache, "checksum", lambda path: read.append(path) or checksum(path))
    assert is_whole(tmp_path) and read == []
    os.utime(index, (1, 1))
    assert is_whole(tmp_path) and is_whole(tmp_path) and read == [index]
    index.write_bytes(b"wrong")
    assert not is_whole(tmp_path)
