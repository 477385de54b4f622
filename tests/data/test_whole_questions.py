"""A row is read whole and right, or refused with a cure that works."""

import json
import re

import pandas as pd
import pytest
import yaml

from freshper.cli.data import describe
from freshper.envs import make
from freshper.errors import UserError

ASKED = "Which is a metal?\nA. wood\nB. copper\nC. glass\nAnswer with the letter of your choice."
OPTIONS = ["wood", "copper", "glass"]


@pytest.mark.parametrize(
    ("cells", "fault", "question"),
    [
        ({"ground_truth": 5}, "'answer' and 'ground_truth' disagree", "How many?"),
        ({"label": "algebra"}, "'answer' and 'label' disagree", "How many?"),
        ({"query": "Other"}, "'question' and 'query' differ", "How many?"),
        ({"problem": "Tom has 4. How many?"}, "'question' and 'problem' differ", "How many?"),
        ({"Body": "Tom has 4."}, "'Body' looks like a part of the question", "Tom has 4. How many?"),
        ({"context": "Tom has 4."}, "'context' looks like a part", "Tom has 4. How many?"),
        ({"image": "a.png"}, "'image' looks like a picture, and the model would not see it", "How many?"),
        ({"Diagram": "a.jpg"}, "'Diagram' looks like a picture, and the model would not see it", "How many?"),
    ],
)
def test_a_column_that_would_be_lost_is_refused_and_its_cure_works(maths, jsonl, cells, fault, question):
    path = jsonl(
        [
            {"question": "How many?", "answer": 4} | cells,
            {"question": "Fine?", "answer": 1} | dict.fromkeys(cells),
        ]
    )
    with pytest.raises(UserError, match=f"line 1: .*{fault}") as refusal:
        maths(path, skip_unusable="all").prepare()
    cure = re.findall(
        r"'((?:prompt_template:|columns: .(?:ignore|answer|question))[^']*)'", str(refusal.value)
    )[0]
    cure = cure.replace("answer: NAME", "answer: answer").replace("NAME", "question")
    assert next(describe(maths(path, **yaml.safe_load(cure)))) == {"question": question, "answers": ["4"]}


@pytest.mark.parametrize(
    "cells",
    [
        {"Body": "Tom has 4"},
        {"context": None, "images": [], "choices": None},
        {"file_name": "algebra.json", "id": "7.png"},
        {"a": 4, "b": 0},
        {"prompt": "Solve this. Tom has 4. How many? Be brief."},
    ],
)
def test_a_column_that_adds_nothing_is_passed_over(maths, jsonl, cells):
    path = jsonl([{"question": "Tom has 4. How many?", "answer": 4} | cells])
    assert list(describe(maths(path))) == [{"question": "Tom has 4. How many?", "answers": ["4"]}]


@pytest.mark.parametrize(
    "cells",
    [
        {"options": OPTIONS, "answer": "B"},
        {"choices": OPTIONS, "answer": "copper"},
        {"choices": ["A) wood", "B) copper", "C) glass"], "answer": "B) copper"},
        {"choices": {"text": OPTIONS, "label": ["A", "B", "C"]}, "answer": "(b)"},
        {"choices": [{"text": text} for text in OPTIONS], "answer": None, "label": "B"},
        {"options": dict(zip("ABC", OPTIONS, strict=True)), "answer": "B"},
        {"A": "wood", "B": "copper", "C": "glass", "D": None, "answer": "B"},
        {"option_1": "wood", "option_2": "copper", "option_3": "glass", "answer": "copper"},
        {"options": "A. wood\nB. copper\nC. glass\nAnswer with the letter of your choice.", "answer": "B"},
        {"question": ASKED, "options": OPTIONS, "answer": "B"},
    ],
)
def test_options_join_the_question_and_the_letter_scores(maths, jsonl, tmp_path, cells):
    row = {"question": "Which is a metal?"} | cells
    pd.DataFrame([row]).to_csv(tmp_path / "sheet.csv")
    for path in (jsonl([row]), tmp_path / "sheet.csv"):
        env = maths(path)
        assert env.reset().text == env.instructions + ASKED
        assert [env.step(f"<answer>{letter}</answer>").success for letter in "ACB"] == [False, False, True]


@pytest.mark.parametrize(
    ("answers", "letters"), [([0, 1, 2], "ABC"), ([1, 2, 3], "ABC"), ([2, 7, 1], "ABC"), ([1, 2, 2], None)]
)
def test_a_numbered_answer_is_read_in_the_way_that_fits_the_file(maths, jsonl, answers, letters):
    env = maths(
        jsonl([{"question": f"Q{n}", "choices": [2, 7, 1], "answer": a} for n, a in enumerate(answers)])
    )
    if letters is None:
        with pytest.raises(UserError, match=r"line 1: the answer '1' may give an option by its text or by"):
            env.prepare()
    else:
        assert "".join(row["answers"][0] for row in describe(env)) == letters


def test_options_under_another_name_are_asked_for(maths, jsonl):
    path = jsonl([{"question": "Which is a metal?", "candidates": OPTIONS, "answer": "B"}])
    with pytest.raises(UserError, match=r"line 1: .*'columns: \{options: candidates\}'"):
        maths(path).prepare()
    assert next(describe(maths(path, columns={"options": "candidates"})))["question"] == ASKED


def test_options_in_another_order_are_the_same_problem(maths, jsonl):
    train = jsonl([{"question": "Metal?", "options": OPTIONS, "answer": "B"}], "train.jsonl")
    test = jsonl([{"question": "Metal?", "options": sorted(OPTIONS), "answer": "A"}], "test.jsonl")
    with pytest.raises(UserError, match="is also a test problem"):
        maths({"train": train, "test": test}).prepare()


def test_a_reward_function_keeps_its_columns_and_must_agree_with_them(jsonl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "whole_rewards.py").write_text("def right(solution_str, ground_truth): return 1")
    row = {"prompt": "Metal?", "options": OPTIONS, "context": "Hidden.", "ground_truth": "copper"}
    (tmp_path / "envs").mkdir()
    setting = {"data": jsonl([row]).name, "reward": "whole_rewards:right", "columns": {"ignore": "context"}}
    (tmp_path / "envs/metals.yaml").write_text(json.dumps(setting))
    asked = "Metal?\nA. wood\nB. copper\nC. glass"
    assert list(describe(make("metals"))) == [
        {"question": asked, "ground_truth": "copper", "columns": list(row)}
    ]
    with pytest.raises(UserError, match="'ground_truth' and 'answer' disagree"):
        make("metals", data=str(jsonl([row | {"answer": "wood"}], "other.jsonl"))).prepare()
