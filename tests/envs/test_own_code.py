import importlib
import os
import py_compile
import sys

import pytest
from support import edit

from freshper.own_code import sources, syntax_digest
from freshper.plugins import imported

FILES = {
    "own_game.py": "import json, numpy, freshper.envs\nfrom own_kit.scoring import score\nclass Game: ...\n"
    "def late():\n    import own_late.part, own_missing\n    __import__('own_named')",
    "own_kit/__init__.py": "",
    "own_kit/scoring.py": "from . import weights\nimport own_game\ndef score(): ...",
    "own_kit/weights.py": "",
    "own_late/__init__.py": "raise RuntimeError('never run')",
    "own_late/part.py": "from .deep import value",
    "own_late/deep.py": "value = 1",
    "own_named.py": "",
}


@pytest.fixture
def game(tmp_path, monkeypatch):
    for name, text in (FILES | {"own_kit/unused.py": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    forget()


def forget():
    for name in [name for name in sys.modules if name.startswith("own_") and name != "own_parts"]:
        del sys.modules[name]


def test_every_module_of_the_users_that_is_reached_is_read_and_none_is_run(game, tmp_path):
    found = sources("own_game")
    assert {one.path: one.text.decode() for one in found.values()} == {
        tmp_path / name: text for name, text in FILES.items()
    }
    assert not found.keys() & sys.modules.keys()
    assert sources("freshper.io") == sources("json") == {}


def test_a_module_that_is_imported_late_runs_as_it_was_when_the_first_was(game, tmp_path):
    (tmp_path / "own_game.py").write_text("def late():\n    import own_named\n    return own_named.value")
    (tmp_path / "own_named.py").write_text("value = 1")
    late = imported("own_game:late")
    (tmp_path / "own_named.py").write_text("value = 2")
    assert late() == 1 and sources("own_game")["own_named"].text == b"value = 1"
    importlib.reload(sys.modules["own_named"])
    assert late() == 2 and sources("own_game")["own_named"].text == b"value = 2"


def test_stale_bytecode_is_not_run(game, tmp_path):
    (path := tmp_path / "own_named.py").write_text("value = 1")
    py_compile.compile(path)
    before = path.stat()
    edit(path, "1", "2")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert imported("own_named:value") == 2


def test_only_comments_and_layout_leave_the_digest_alone():
    plain = "def f(x):\n    y = x * 2\n    return 'a', y\n"
    same = [f"# note\n\n{plain}", plain.replace("x * 2", "(x\n *2)  # twice"), plain.replace("'", '"')]
    same += [plain.replace("\n", "\r\n"), plain.replace("    ", "\t")]
    edits = [
        ("2", "2.0"),
        ("2", "0"),
        ("2", "False"),
        ("2", "None"),
        ("*", "+"),
        ("'a'", "'a '"),
        ("'a'", "b'a'"),
    ]
    edits += [
        ("x * 2", "2 * x"),
        ("    y =", "    'doc'\n    y ="),
        ("'a', y", "['a', y]"),
        ("f(x)", "f(*x)"),
    ]
    assert len({syntax_digest(text.encode()) for text in (plain, *same)}) == 1
    texts = [plain, *(plain.replace(*pair) for pair in edits)]
    assert len({syntax_digest(text.encode()) for text in texts}) == len(texts)
