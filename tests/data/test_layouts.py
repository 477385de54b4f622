"""Files as verl, TRL, `datasets` and spreadsheets write them."""

import json
from contextlib import nullcontext

import pandas as pd
import pytest

from freshper.cli.data import describe
from freshper.errors import UserError

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "It's {2} + 2?\nSay."}]
VERL = {"data_source": "sums", "prompt": CHAT, "reward_model": {"style": "rule", "ground_truth": "4"}}
UNDERSTOOD = {"system": "Be brief.", "question": "It's {2} + 2?\nSay.", "answers": ["4"]}


@pytest.mark.parametrize("row", [VERL, {"prompt": CHAT, "solution": r"So $\boxed{4}$."}])
def test_chat_prompts_read_alike_from_every_kind_of_file(maths, jsonl, tmp_path, row):
    pd.DataFrame([row]).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame([row]).to_csv(tmp_path / "python.csv")
    pd.read_parquet(tmp_path / "a.parquet").to_csv(tmp_path / "numpy.csv")
    pd.json_normalize([row]).to_csv(tmp_path / "flat.csv")
    for path in [jsonl([row]), tmp_path / "a.parquet", *tmp_path.glob("*.csv")]:
        assert list(describe(maths(path))) == [UNDERSTOOD], path


def test_earlier_exchanges_and_both_system_messages_open_the_episode(maths, jsonl):
    shots = [
        {"role": "user", "content": [{"type": "text", "text": "1 + 1?"}]},
        {"role": "assistant", "content": "2"},
    ]
    first = maths(jsonl([VERL | {"prompt": [CHAT[0], *shots, CHAT[1]]}]), system_prompt="Be kind.").reset()
    assert (first.system, first.history) == ("Be kind.\n\nBe brief.", (("1 + 1?", "2"),))


@pytest.mark.parametrize(
    ("cells", "rules", "answers"),
    [
        ({"label": 4}, {}, ["4"]),
        ({"Ground Truth": "4"}, {}, ["4"]),
        ({"solution": "Add the two to get four.", "final_answer": 4}, {}, ["4"]),
        ({"solution": ["$2x=18$, so $x=9$."], "final_answer": ["9"]}, {}, ["9"]),
        ({"solution": "$2x=18$", "answer": None, "ground_truth": 9}, {}, ["9"]),
        ({"solution": r"So \boxed{1,200}.", "final_answer": 1200}, {}, ["1,200"]),
        ({"answer": "0.5", "ground_truth": r"\frac{1}{2}"}, {}, ["0.5"]),
        ({"answer": None, "label": "B"}, {}, ["B"]),
        ({"reward_model": {"ground_truth": {"target": ["Paris", "Lutetia"]}}}, {}, ["Paris", "Lutetia"]),
        ({"ground_truth": "{'target': array(['Paris', 'Lutetia'], dtype=object)}"}, {}, ["Paris", "Lutetia"]),
        ({"solution": "5", "final_answer": 4}, {"columns": {"answer": "final_answer"}}, ["4"]),
        ({"meta": {"gold": 4}}, {"columns": {"answer": "meta.gold"}}, ["4"]),
        ({"answer": "<answer>N/A</answer>"}, {}, ["N/A"]),
        (
            {"solution": "So\n\\boxed{\\begin{pmatrix} 1 \\\\\n 2 \\end{pmatrix}}"},
            {},
            [r"\begin{pmatrix} 1 \\ 2 \end{pmatrix}"],
        ),
        ({"solution": "#### Step 1\nAdd.\n$\\boxed 4$"}, {}, ["4"]),
    ],
)
def test_the_answer_is_found_under_any_of_its_names(maths, jsonl, cells, rules, answers):
    [row] = describe(maths(jsonl([{"question": "Q"} | cells]), **rules))
    assert row["answers"] == answers


def test_search_r1s_rows_are_read_with_their_prompt_beside_the_question(search, jsonl):
    row = {
        "question": "who wrote emma",
        "golden_answers": ["Jane Austen"],
        "prompt": [{"role": "user", "content": "Search if you must. Question: who wrote emma?\n"}],
        "reward_model": {"style": "rule", "ground_truth": {"target": ["Jane Austen"]}},
    }
    understood = {"question": "who wrote emma", "answers": ["Jane Austen"]}
    assert list(describe(search(data=jsonl([row])))) == [understood]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (
            {"prompt": "Q", "solution": r"\boxed{5}", "final_answer": 4},
            "'solution' and 'final_answer' disagree.*columns",
        ),
        (VERL | {"prompt": str(CHAT)[:-9]}, "a whole list"),
        (VERL | {"prompt": [*CHAT, {"role": "assistant", "content": "4"}]}, "roles system, user, assistant"),
        (VERL | {"prompt": [{"role": "user", "content": None}]}, "has no content"),
        (VERL | {"extra": json.loads("[" * 40 + "]" * 40)}, "limit of 32 levels"),
    ],
)
def test_a_row_that_could_be_misread_is_refused(maths, jsonl, cells, message):
    with pytest.raises(UserError, match=f"line 1: .*{message}"):
        maths(jsonl([cells])).prepare()


def test_saved_and_sharded_folders_are_the_same_data(maths, jsonl, tmp_path):
    from datasets import Dataset, DatasetDict

    rows = [{"question": f"Q{n}", "answer": str(n)} for n in range(12)]
    splits = DatasetDict(train=Dataset.from_list(rows[:8]), test=Dataset.from_list(rows[8:]))
    splits.save_to_disk(tmp_path / "saved", num_shards={"train": 2, "test": 1})
    (shards := tmp_path / "hub/data").mkdir(parents=True)
    for name, part in {
        "train-00000-of-00002": rows[:3],
        "train-00001-of-00002": rows[3:8],
        "test-00000-of-00001": rows[8:],
    }.items():
        pd.DataFrame(part).to_parquet(shards / f"{name}.parquet")
    plain = maths({"train": jsonl(rows[:8]), "test": jsonl(rows[8:], "test.jsonl")}).prepare()
    assert [maths(tmp_path / name).prepare() for name in ("saved", "hub", "hub/data")] == [plain] * 3
    assert maths(tmp_path / "saved/train").prepare() == maths(jsonl(rows[:8])).prepare()
    (shards / "train-00001-of-00002.parquet").unlink()
    with pytest.raises(UserError, match="one of 2 shards, but the folder has 1"):
        maths(shards).prepare()


@pytest.mark.parametrize(
    ("last", "refused"), [("Total,1", True), ("Yhteensä,7", True), ("Days in a week?,7", False)]
)
def test_a_row_of_totals_is_refused(maths, tmp_path, last, refused):
    (tmp_path / "sheet.csv").write_text(f"question,answer\n1 + 2?,3\n2 + 2?,4\n{last}\n")
    with pytest.raises(UserError, match=r"line 4: .*row of totals") if refused else nullcontext():
        maths(tmp_path / "sheet.csv").prepare()
    assert len(list(describe(maths(tmp_path / "sheet.csv", skip_unusable="train")))) == 3 - refused


def test_a_template_fills_in_columns_and_leaves_all_else_as_text(maths, jsonl):
    path = jsonl(
        [{"problem": "{hint} {{x}} \\1", "hint": "{problem.__class__}", "info": {"n": [1, 2]}, "answer": 4}]
    )
    template = r"{question} | {hint} | {info.n} | \boxed{} \boxed{{}} {{answer}} {0} {% x %}"
    [row] = describe(maths(path, prompt_template=template))
    assert (
        row["question"]
        == r"{hint} {{x}} \1 | {problem.__class__} | [1, 2] | \boxed{} \boxed{} {answer} {0} {% x %}"
    )
    for template, message in [
        ("{hint.__class__}", "no 'hint.__class__' among problem, hint"),
        (r"{problem} \boxed{answer}", "would show the answer"),
        ("{{ problem }}", "names no column"),
    ]:
        with pytest.raises(UserError, match=message):
            maths(path, prompt_template=template).prepare()


def test_rewording_the_template_moves_no_problem_to_another_split(maths, jsonl):
    path = jsonl([{"question": f"Q{n}", "answer": n} for n in range(30)])
    plain, worded = maths(path), maths(path, prompt_template="Solve {question} now.")
    assert [one.answers for one in plain.problems("test")] == [one.answers for one in worded.problems("test")]
    assert plain.prepare() != worded.prepare()
