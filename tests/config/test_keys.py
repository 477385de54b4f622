import re

import pytest

from freshper.cli.keys import keys
from freshper.config.spec import Label, RunSpec, WarmStart
from freshper.config.study_file import StudyFile
from freshper.schema import Config, key_rows
from freshper.tuning.tune import Tune


@pytest.mark.parametrize("schema", [RunSpec, Label, WarmStart, StudyFile, Tune])
def test_every_key_has_a_docstring(schema):
    assert [row.key for row in key_rows(schema) if not row.docstring.endswith(".")] == []


def test_a_class_without_source_has_rows_too():
    scope = {"Config": Config}
    exec("class Typed(Config):\n    boost: float = 2.0\n    'Lost.'\n    name: str", scope)
    assert key_rows(scope["Typed"]) == [("boost", "2.0", ""), ("name", None, "")]


def test_the_command_lists_the_keys_of_the_trainer_and_of_a_study(capsys):
    keys(["Trainer", "study"])
    output = capsys.readouterr().out
    assert re.search(r"\n  iterations = 400 +The number of rounds", output)
    assert "warm_start.mistake_rate = 0.2" in output and "tune.seeds = [1000]" in output
    assert "\n  swept" not in output


def test_the_command_lists_the_rules_of_a_setting_with_their_blocks(capsys):
    keys(["nq-search"])
    listed = re.findall(r"(?m)^  (\S+)", capsys.readouterr().out)
    assert {"max_turns", "data.hub", "columns.question", "corpus.first", "retriever.url"} <= set(listed)
