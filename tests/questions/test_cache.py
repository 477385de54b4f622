import subprocess
import sys

import pytest

from freshper.envs.data.cache import cached
from freshper.errors import UserError


def test_processes_that_start_together_build_once(tmp_path):
    script = """
import time
from freshper.envs.data.cache import cached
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
    assert [file.name for file in cached("kind", "key", lambda path: (path / "all").touch()).iterdir()] == [
        "all"
    ]
