import hashlib
import json
import sys

import pytest

from freshper.config.resolve import resolve
from freshper.errors import UserError
from freshper.own_code import code_fingerprint
from freshper.runs.folder import RunFolder
from freshper.runs.provenance import check_inputs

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
    yield __import__("own_game")
    for name in [name for name in sys.modules if name.startswith(("own_game", "own_kit"))]:
        del sys.modules[name]


def test_an_edit_to_any_imported_module_changes_the_fingerprint_and_no_other_does(game, tmp_path):
    for name in [*FILES, "own_kit/unused.py"]:
        before = code_fingerprint(game.Game)
        (tmp_path / name).write_text(FILES.get(name, "") + "\n# edited")
        assert (code_fingerprint(game.Game) != before) == (name in FILES), name
    assert set(code_fingerprint(game.score, "method")) == {"method", "method_imports"}
    assert code_fingerprint(RunFolder) == {}


def test_a_run_that_recorded_one_file_goes_on_and_one_that_recorded_all_notices(game, tmp_path):
    run = RunFolder(tmp_path)
    run.result_file.write_text("{}")
    one_file = {"environment": hashlib.sha256(FILES["own_game.py"].encode()).hexdigest()}
    run.provenance_file.write_text(json.dumps({"fingerprints": one_file, "starts": []}))
    assert check_inputs(run, resolve("frozenlake"), code_fingerprint(game.Game)).fingerprints == one_file

    run.provenance_file.write_text(json.dumps({"fingerprints": code_fingerprint(game.Game), "starts": []}))
    (tmp_path / "own_kit/weights.py").write_text("bonus = 2")
    with pytest.raises(UserError, match="environment_imports changed"):
        check_inputs(run, resolve("frozenlake"), code_fingerprint(game.Game))
