"""Splits, leaks and evaluations all go by one identity for a problem."""

import random
import unicodedata
from collections import Counter

import pytest

from freshper.config.resolve import resolve
from freshper.envs import env_factory, make
from freshper.errors import UserError
from freshper.training.checks import check_problems, prepare_data
from freshper.training.evaluation import tasks_for

SPLITS = ("train", "validation", "test")
RESPELLINGS = [
    str.upper,
    str.title,
    lambda text: unicodedata.normalize("NFD", text),
    lambda text: text.replace("'", "\u2019"),
    lambda text: text.replace("'", "`"),
    lambda text: text.replace('"', "\u201c", 1).replace('"', "\u201d"),
    lambda text: text.replace("-", "\u2212"),
    lambda text: text.replace(" ", "\u00a0"),
    lambda text: text.replace(" ", " \n "),
    lambda text: text.replace(" - ", "-"),
    lambda text: text.replace("fi", "\ufb01"),
    lambda text: text.replace("a", "a\u00ad"),
    lambda text: "".join(chr(ord(c) + 0xFEE0) if c in "0123456789?" else c for c in text),
    lambda text: text.removesuffix("?"),
    lambda text: text.replace("?", " ?"),
    lambda text: text.replace("?", "."),
]


def question(number):
    return f'Zoë\'s "café" has {number} figs, so what is {number} - 1?'


def chat(*texts):
    roles = ["system"] * (len(texts) % 2 == 0) + ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def spec_on(path, **keys):
    return resolve("gsm8k", overrides={"data": str(path)} | keys)


def played(spec, test_set=None, is_last=False):
    """The answer of each episode's problem."""
    env, answers = env_factory(spec, test_set)(), []
    for task in tasks_for(spec, "test", is_last, test_set):
        env.reset(task.problem, task.split)
        answers.append(env.problem.answers[0])
    return answers


@pytest.mark.parametrize("seed", range(8))
def test_no_spelling_of_a_question_falls_in_two_splits(maths, jsonl, seed):
    rng, rows = random.Random(seed), []
    for number in rng.sample(range(1000), 50):
        for _ in range(6):
            text = question(number)
            for respell in rng.sample(RESPELLINGS, rng.randint(0, 4)):
                text = respell(text)
            prompt = rng.choice([text, chat(text), chat("Be brief.", text), chat("Think first.", text)])
            rows.append({"prompt": prompt, "answer": number})
    rng.shuffle(rows)
    env = maths(jsonl(rows))
    train, validation, test = (Counter(one.answers for one in env.problems(split)) for split in SPLITS)
    assert [len(train), len(validation), len(test), len(train | validation | test)] == [36, 4, 10, 50]
    assert set(train.values()) == {6} and set((validation | test).values()) == {1}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("x+1", "x-1"),
        ("2^3", "23"),
        ("x²", "x2"),
        ("x₁", "x1"),
        ("1½", "11/2"),
        ("Find 5!", "Find 5"),
        ("Find n!", "Find n"),
        ("Round 0.99...", "Round 0.99"),
        ("Sum 1 2", "Sum 12"),
        ("Sum 3, 500", "Sum 3,500"),
        ("Sum 3 .5", "Sum 3.5"),
        ("Find f'(2)", "Find f(2)"),
        ("Translate 'côte'", "Translate 'cote'"),
        (chat("Take 3.", "Yes.", "Double it."), chat("Take 4.", "Yes.", "Double it.")),
        (chat("Take 3.", "Yes.", "Double it."), "Double it."),
    ],
)
def test_problems_that_differ_stay_apart(maths, jsonl, one, other):
    train, test = (
        jsonl([{"prompt": text, "answer": 1}], f"{n}.jsonl") for n, text in enumerate([one, other])
    )
    env = maths({"train": train, "test": test})
    assert env.problems("train")[0].place != env.problems("test")[0].place


def test_an_evaluation_plays_every_problem_of_a_file_with_repeats(jsonl):
    def repeated(numbers, name):
        return jsonl([{"question": f"Q{n}", "answer": n} for n in numbers for _ in range(32)], name)

    own, other = repeated(range(40), "own.jsonl"), repeated(range(100, 116), "other.jsonl")
    keys = {"eval_episodes": 32, "test_sets": {"other": str(other)}}
    spec = spec_on(own, **keys)
    assert list(Counter(played(spec)).values()) == [4] * 8
    assert list(Counter(played(spec, "other")).values()) == [2] * 16
    assert list(Counter(played(spec_on(own, eval_samples=3, **keys))).values()) == [3] * 8
    whole = spec_on(own, **keys | {"eval_episodes": 1, "final_eval": "whole"})
    assert sorted(played(whole, "other", is_last=True)) == [str(n) for n in range(100, 116)]
    assert env_factory(spec)().count_problems("train") == 29 * 32


def test_a_problem_whose_answer_depends_on_the_system_message_is_tested_under_each(maths, jsonl):
    rows = [
        {"prompt": chat(f"Answer in {unit}.", f"How long is {n} m?"), "answer": n * factor}
        for n in range(1, 11)
        for unit, factor in {"m": 1, "cm": 100}.items()
    ]
    test = maths(jsonl(rows)).problems("test")
    assert list(Counter(problem.question for problem in test).values()) == [2, 2]


def test_a_test_set_that_overlaps_the_training_data_is_refused(jsonl):
    rows = [{"question": question(n), "answer": n} for n in range(70)]
    data = {"train": str(jsonl(rows[:24] + rows[30:60], "train.jsonl")), "test": str(jsonl(rows[60:]))}
    respelt = [row | {"question": row["question"].upper().rstrip("?")} for row in rows[:30]]

    def check(tested):
        keys = {"data": data, "test_sets": {"mine": str(jsonl(tested, f"{len(tested)}.jsonl"))}}
        prepare_data(resolve("gsm8k", overrides=keys))

    with pytest.raises(UserError, match=r"test_sets.mine: 24 of its 30 .*30.jsonl, line .*train.jsonl, line"):
        check(respelt)
    check(respelt[24:])


def test_a_run_on_a_single_problem_is_refused(jsonl):
    path = jsonl([{"prompt": chat(system, "Go."), "answer": 1} for system in ("One", "Two")])
    with pytest.raises(UserError, match="tested on as well as trained on"):
        check_problems(spec_on(path))


def test_data_without_repeats_keeps_the_splits_of_stored_runs(jsonl):
    """The digest and the order are those that release 0.1.0 gave."""
    rows = [{"prompt": chat("Be brief.", question(n)), "answer": n} for n in range(30)]
    env = make("gsm8k", data=str(jsonl(rows)))
    assert env.prepare()["data"].startswith("7cfbe85f1784ca59")
    assert [int(problem.answers[0]) for problem in env.problems("test")] == [18, 15, 11, 8, 17, 13]
    assert [int(problem.answers[0]) for problem in env.problems("validation")] == [16, 27]
