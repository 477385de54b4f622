"""On real data sets, in the folder that FRESHPER_TEST_DATA names."""

import json
import re
import string
from collections import Counter
from fractions import Fraction

import pytest


def raw(path):
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def score(env, reply_to):
    """The first-turn reward summed over every row."""
    total = 0
    for split in ("train", "validation", "test"):
        for seed in range(len(env.problems(split))):
            env.reset(seed, split)
            total += env.step(reply_to(env)).reward
    return total


@pytest.mark.parametrize(
    "name", ["gsm8k/train.jsonl", "gsm8k/test.jsonl", "aime/problems.jsonl", "geoqa/problems.jsonl"]
)
def test_maths_references_score_one_and_a_constant_only_its_share(maths, real_data, name):
    rows, env = raw(real_data / name), maths(real_data / name, pictures=name.startswith("geoqa"))
    values = Counter(Fraction(re.sub(r",|\^\\circ", "", row["answer"].split("####")[-1])) for row in rows)
    assert score(env, lambda env: env.solve()) == len(rows)
    for constant in (values.most_common(1)[0][0], 0):
        assert score(env, lambda _, constant=constant: rf"\boxed{{{constant}}}") == values[constant]


def test_every_geoqa_diagram_is_readable(maths, real_data):
    env = maths(real_data / "geoqa", pictures=True)
    counts = map(env.count_problems, ("train", "validation", "test"))
    assert sum(counts) == len(raw(real_data / "geoqa/problems.jsonl"))
    assert {env.reset(seed, "test").images[0].mode for seed in range(20)} == {"RGB"}


def test_nq_references_score_one_and_a_constant_only_its_share(search, real_data):
    rows, env = raw(real_data / "nq/questions.jsonl"), search(data=real_data / "nq/questions.jsonl")
    for position in (0, -1):
        assert score(env, lambda env, at=position: f"<answer>{env.problem.answers[at]}</answer>") == len(rows)
    for constant in ("2017", "france", "the", "."):
        accepted = ({a.lower().strip(string.punctuation) for a in row["golden_answers"]} for row in rows)
        share = sum(constant in answers for answers in accepted)
        assert score(env, lambda _, constant=constant: f"<answer>{constant}</answer>") <= share


def test_bm25_finds_the_gold_passage_of_most_nq_questions(search, real_data, lookup):
    env = search(corpus=real_data / "nq/corpus.jsonl")
    contents = {row["id"]: row["contents"].strip() for row in raw(real_data / "nq/corpus.jsonl")}
    rows = raw(real_data / "nq/questions.jsonl")
    found = [contents[row["gold_passage_id"]] in lookup(env, row["question"]) for row in rows]
    assert sum(found) > 0.8 * len(rows)
