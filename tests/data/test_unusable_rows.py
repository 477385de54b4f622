"""A row that cannot be used is named, or skipped on request and counted."""

import json
import re

import pytest
from support import metrics, spec_for, train
from typer.testing import CliRunner

from freshper.cli import build_app
from freshper.cli.data import describe
from freshper.config.resolve import resolve
from freshper.errors import UserError
from freshper.training.standalone import score

ROWS = [{"question": f"What is {n}?", "answer": n} for n in range(10)]


@pytest.mark.parametrize(
    ("cells", "fault"),
    [
        ({"answer": None}, "'answer' is empty"),
        ({"question": " "}, "'question' is empty"),
        ({"answer": "nan"}, "a missing value"),
        ({"question": "nan"}, "a missing value"),
        ({"answer": "N/A"}, "stands for no answer"),
        ({"answer": ["null"]}, "stands for no answer"),
        ({"answer": "02-Jan"}, "makes a date of a fraction"),
        ({"answer": "2024-01-02 00:00:00"}, "makes a date of a fraction"),
        ({"answer": "#REF!"}, "spreadsheet error"),
        ({"question": "Total"}, "row of totals"),
        ({"question": "x" * 50_001}, "limit of 50,000"),
        ({"options": ["a", "b"], "answer": "E"}, "none of the options"),
    ],
)
def test_the_refusal_names_the_row_and_the_key_that_skips_it(maths, jsonl, cells, fault):
    path = jsonl([*ROWS, {"question": "Odd?", "answer": 45} | cells])
    with pytest.raises(UserError, match=f"line 11: .*{fault}") as refusal:
        maths(path).prepare()
    key, value = re.search(r"set (\w+)=(\w+)", str(refusal.value)).groups()
    env = maths(path, **{key: value})
    assert env.prepare() == maths(jsonl(ROWS, "clean.jsonl")).prepare()
    assert re.match(r"Skipped 1 of 11 rows .*line 11", *env.data.notes)


def test_a_question_with_two_answers_is_named_with_both_rows(maths, jsonl):
    same = [
        {"question": "what is 4", "answer": r"\frac{8}{2}"},
        {"question": "What is 5?", "answer": [55, 5]},
    ]
    assert len(list(describe(maths(jsonl(ROWS + same, "same.jsonl"))))) == 12
    path = jsonl([*ROWS, {"question": "what is 3", "answer": -3}])
    with pytest.raises(UserError, match=r"line 11: its answer is '-3', but .* '3' at .*line 4"):
        maths(path).prepare()
    kept = [row["answers"] for row in describe(maths(path, skip_unusable="train"))]
    assert kept == [[str(n)] for n in range(10) if n != 3]


def test_a_test_file_shrinks_only_if_the_key_says_all(maths, jsonl):
    data = {"train": jsonl(ROWS[:6], "train.jsonl"), "test": jsonl([*ROWS[5:], {"question": "Blank?"}])}
    with pytest.raises(UserError, match=r"1 of 6 test rows cannot be used.*skip_unusable=all"):
        maths(data, skip_unusable="train").prepare()
    env = maths(data, skip_unusable="all")
    assert sorted(int(problem.answers[0]) for problem in env.problems("test")) == [5, 6, 7, 8, 9]
    assert [note.partition(" as ")[0] for note in env.data.notes] == [
        "Skipped 1 of 6 test rows",
        "Skipped 1 of 6 rows",
    ]


def test_no_key_is_offered_where_skipping_would_leave_nothing(maths, jsonl):
    with pytest.raises(UserError, match="No other row can be used either") as refusal:
        maths(jsonl([{"question": "A", "gold": 1}, {"question": "B", "gold": 2}])).prepare()
    assert "skip_unusable" not in str(refusal.value)


def test_prompts_past_the_context_are_skipped_in_training_and_in_evaluation(
    text_model, jsonl, tmp_path, caplog
):
    long = [{"question": f"{n} " + "x " * 3000, "answer": n} for n in range(6)]
    data = {"train": str(jsonl(ROWS[:5] + long[:5], "train.jsonl")), "test": str(jsonl(ROWS[5:] + long[5:]))}
    keys = {"data": data, "iterations": 1, "eval_episodes": 1, "final_eval": "whole", "keep_best": True}

    def spec(**more):
        return spec_for(text_model, "gsm8k", "on_policy", **keys | more)

    with pytest.raises(UserError, match=r"(?s)rows.jsonl, line 6: its prompt has .*skip_unusable=all"):
        train(tmp_path / "refused", spec(skip_unusable="train"))
    last = metrics(train(tmp_path / "run", spec(skip_unusable="all", batch_size=32)))[-1]
    assert (last["eval_problems"], last["eval_episodes"]) == (
        5,
        5,
    ) and "Skipped 1 of 6 test rows" in caplog.text
    assert score(spec(skip_unusable="all"))["episodes"] == 5


def test_a_warm_start_skips_prompts_past_the_context_too(jsonl, caplog):
    long = [{"question": f"{n}: {list(range(200))}", "answer": n} for n in range(60)]
    short = [{"question": f"What is {n}?", "answer": n} for n in range(60)]
    plan = {"reaches": 0, "check_episodes": 8}
    keys = {"data": str(jsonl(short + long)), "context": 200, "skip_unusable": "all", "warm_start": plan}
    assert score(resolve("gsm8k", overrides=keys | {"eval_episodes": 4}))["episodes"] == 4
    assert "validation rows as unusable" in caplog.text


def test_the_data_command_counts_repeats_skipped_rows_and_unreadable_references(jsonl):
    odd = [{"question": "Prove it.", "answer": r"\text{see} \begin{proof} ]["}, {"question": "Blank?"}]
    words = ["data", str(jsonl(ROWS + ROWS[:2] + odd)), "--env", "gsm8k", "skip_unusable=train"]
    result = CliRunner().invoke(build_app(["data"]), words)
    assert [json.loads(line)["answers"] for line in result.stdout.splitlines()[:2]] == [["0"], ["1"]]
    counts, skipped, unreadable = result.stderr.splitlines()
    assert counts == "Rows: 13. Distinct problems: 11." and skipped.startswith("Skipped 1 of 14 rows")
    assert re.match("The grader cannot read 1 of 13 references.*line 13", unreadable)


def test_the_data_command_writes_utf8_in_any_locale(jsonl):
    words = ["data", str(jsonl([{"question": "Zoë?", "answer": 1}])), "--env", "gsm8k"]
    result = CliRunner(charset="ascii").invoke(build_app(["data"]), words)
    assert result.stdout_bytes.decode() == '{"question": "Zoë?", "answers": ["1"]}\n'
