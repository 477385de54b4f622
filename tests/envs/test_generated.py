import re
from collections import Counter

import numpy as np
import pytest

from freshper.config.project import usual_settings
from freshper.envs import make
from freshper.mini import problems


@pytest.mark.parametrize("name", list(usual_settings()))
def test_each_settings_solver_wins(name):
    env = make(name, "mini")
    for seed in range(20):
        env.reset(seed, "test")
        while env.turns_left:
            step = env.step(env.solve())
        assert step.success


@pytest.mark.parametrize("name", ["gsm8k", "aime", "geoqa", "nq_search"])
def test_generated_problems_are_held_out_and_not_guessable(name):
    env = make(name, "mini")
    train, test = env.problems("train"), env.problems("test")
    assert len(test) >= 200
    assert not {problem.identity for problem in train} & {problem.identity for problem in test}
    assert Counter(problem.answers for problem in test).most_common(1)[0][1] < 0.12 * len(test)


def test_multi_step_answers_follow_their_text():
    for problem in problems.multi_step_problems():
        text = problem.question.replace("take away ", "-").replace("add ", "")
        start, factor, *changes = map(int, re.findall(r"-?\d+", text))
        assert problem.answers == (str(start * factor + sum(changes)),)


def test_the_shaded_area_of_a_diagram_gives_its_angle():
    asked = [p for p in problems.angle_problems() if "bisects" not in p.question][::7]
    shaded = [(np.asarray(p.image()) == (48, 112, 208)).all(-1).sum() for p in asked]
    assert np.corrcoef(shaded, [int(p.answers[0]) for p in asked])[0, 1] > 0.99


def test_a_search_finds_the_answer_that_the_question_lacks():
    env = make("nq_search", "mini")
    for seed in range(50):
        question = env.reset(seed, "test").text
        found = env.step(f"<search>{env.problem.query}</search>").observation.text
        assert env.problem.answers[0] in found and env.problem.answers[0] not in question
