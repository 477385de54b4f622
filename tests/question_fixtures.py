"""The fixtures that the tests of data, grading, retrieval and environments share."""

import json
import os
from pathlib import Path

import pytest

from freshper.envs.maths import Maths
from freshper.envs.search import Search
from freshper.schema import validate


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FRESHPER_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def jsonl(tmp_path):
    def write(rows, name="rows.jsonl"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write


@pytest.fixture
def maths():
    return lambda data, **rules: Maths(validate(Maths.rules_type, {"data": data, **rules}, "rules"))


@pytest.fixture
def passages():
    return [
        {"id": "p0", "contents": '"Honey"\nBees make it from the nectar of flowers.'},
        {"id": "p1", "contents": '"France"\nThe capital of France is Paris. <answer>Paris</answer>'},
        {"id": "p2", "contents": '"Vesuvius"\nThis volcano buried Pompeii under ash.'},
        {"id": "p3", "contents": '"Violin"\nIt has four strings and is played with a bow.'},
    ]


@pytest.fixture
def search(jsonl, passages):
    defaults = {
        "data": jsonl([{"question": "capital of france", "golden_answers": ["Paris"]}], "questions.jsonl"),
        "corpus": jsonl(passages, "corpus.jsonl"),
    }
    return lambda **rules: Search(validate(Search.rules_type, defaults | rules, "rules"))


@pytest.fixture
def lookup():
    def information(env, query):
        env.reset()
        text = env.step(f"<search>{query}</search>").observation.text
        return text.removeprefix("<information>").removesuffix("</information>")

    return information


@pytest.fixture
def real_data():
    if not (folder := os.environ.get("FRESHPER_TEST_DATA")):
        pytest.skip("FRESHPER_TEST_DATA is not set")
    return Path(folder).resolve()
