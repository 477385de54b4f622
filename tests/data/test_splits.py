import pytest

from freshper.config.resolve import resolve
from freshper.envs import env_factory, make
from freshper.errors import UserError

ROWS = [{"question": f"Question {n}", "answer": n} for n in range(100)]


def questions(env, split):
    return [problem.question for problem in env.problems(split)]


def test_splits_partition_the_data_whatever_its_order(maths, jsonl):
    env, backwards = maths(jsonl(ROWS)), maths(jsonl(ROWS[::-1], "backwards.jsonl"))
    splits = {split: questions(env, split) for split in ("validation", "train", "test")}
    assert [len(split) for split in splits.values()] == [8, 72, 20]
    assert {question for split in splits.values() for question in split} == {row["question"] for row in ROWS}
    assert {split: questions(backwards, split) for split in splits} == splits
    assert backwards.prepare() == env.prepare()


def test_consecutive_seeds_cover_a_split_in_shuffled_order(maths, jsonl):
    env = maths({"train": jsonl(ROWS[:50]), "test": jsonl(ROWS[50:], "test.jsonl")})
    seen = [env.reset(seed, "test").text.removeprefix(env.instructions) for seed in range(51)]
    assert seen[:50] != sorted(seen[:50]) == [row["question"] for row in ROWS[50:]]
    assert seen[50] == seen[0]


def test_validation_stays_out_of_training_for_every_environment(maths, jsonl):
    path = jsonl(ROWS)
    earlier = maths(path)
    fingerprint = earlier.prepare()
    assert not set(questions(maths(path), "validation")) & set(questions(earlier, "train"))
    assert earlier.prepare() == fingerprint


def test_asking_for_validation_changes_no_split(jsonl):
    def of_run(**keys):
        return env_factory(resolve("gsm8k", overrides={"data": str(path), "warm_start": None} | keys))()

    path = jsonl(ROWS)
    whole, by_hand = questions(of_run(), "train"), make("gsm8k", data=str(path))
    kept = questions(by_hand, "train")
    assert sorted(kept + questions(by_hand, "validation")) == sorted(whole) and len(whole) == 80
    assert (questions(by_hand, "train"), questions(of_run(), "train")) == (kept, whole)
    assert questions(of_run(eval_split="validation"), "train") == kept
    with pytest.raises(UserError, match="trains on its validation problems"):
        of_run().reset(0, "validation")


def test_repeats_of_a_problem_stay_on_one_side(maths, jsonl):
    env = maths(jsonl(ROWS + [row | {"question": row["question"].upper()} for row in ROWS]), held_out=0.3333)
    train, test = ({question.lower() for question in questions(env, split)} for split in ("train", "test"))
    assert (len(train), len(test), train & test, len(env.problems("test"))) == (60, 33, set(), 33)


def test_a_test_problem_in_training_is_refused_with_both_places(maths, jsonl):
    env = maths({"train": jsonl(ROWS[:10], "train.jsonl"), "test": jsonl(ROWS[8:], "test.jsonl")})
    with pytest.raises(UserError, match=r"train\.jsonl, line 9.*test\.jsonl, line 1.*2 of 10.*Remove"):
        env.prepare()


def test_a_folder_may_hold_train_and_test(maths, jsonl, tmp_path):
    jsonl(ROWS[:2], "set/train.jsonl")
    jsonl(ROWS[2:3], "set/test/metadata.jsonl")
    assert questions(maths(tmp_path / "set"), "test") == ["Question 2"]


def test_a_folder_whose_other_files_would_go_unused_is_refused(maths, jsonl, tmp_path):
    jsonl(ROWS[:5], "set/train.jsonl")
    jsonl(ROWS[5:9], "set/dev.jsonl")
    with pytest.raises(UserError, match=r"dev.jsonl would not be used.*train: FILE, test: FILE"):
        maths(tmp_path / "set").prepare()


def test_an_edited_answer_changes_the_fingerprint(maths, jsonl):
    before = maths(jsonl(ROWS)).prepare()
    assert maths(jsonl([*ROWS[1:], ROWS[0] | {"answer": "seven"}])).prepare() != before


def test_generated_problems_are_split_by_key_without_drawing(maths, tmp_path, monkeypatch):
    (tmp_path / "made_up_problems.py").write_text(
        "from freshper.envs.data import Problem\n"
        "def problems(): return [Problem('x?', ('1',), lambda: 1 / 0, key=str(n)) for n in range(100)]\n"
        "def nothing(): return []"
    )
    monkeypatch.syspath_prepend(tmp_path)
    env = maths({"generator": "made_up_problems:problems"}, pictures=True)
    assert [len(env.problems(split)) for split in ("train", "validation", "test")] == [72, 8, 20]
    with pytest.raises(UserError, match="returns a list of Problems"):
        maths({"generator": "made_up_problems:nothing"}).prepare()
