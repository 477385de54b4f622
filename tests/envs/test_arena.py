"""The arena's four tasks, each against an answer worked out from what the policy sees."""

import math
import re
from collections import Counter

import numpy as np
import pytest

from freshper.config.resolve import resolve
from freshper.envs import make
from freshper.envs.grid import shifted
from freshper.preflight.audit import audit

STEPS = {"Up": (-1, 0), "Down": (1, 0), "Left": (0, -1), "Right": (0, 1)}


def answered(env, text):
    return env.step(f"<answer>{text}</answer>")


def test_counting_pays_for_the_red_squares_of_the_picture():
    env = make("counting", "mini")
    for seed in range(50):
        [picture] = env.reset(seed, "test").images
        red, green, _ = np.asarray(picture)[3::7, 3::7].transpose(2, 0, 1)
        count = int(((red > 200) & (green < 100)).sum())
        step = answered(env, count + seed % 2)
        assert (step.success, step.reward, step.terminated) == (seed % 2 == 0, 1 - seed % 2, True)


def test_running_total_pays_for_the_sum_and_its_solver_shows_every_total():
    env = make("running_total", "mini")
    for seed in range(50):
        terms = [int(term) for term in re.findall(r"-?\d+", env.reset(seed, "test").text)]
        totals = [sum(terms[:count]) for count in range(2, 14)]
        assert env.solve() == f"{','.join(map(str, totals))}<answer>{sum(terms)}</answer>"
        assert answered(env, sum(terms) + seed % 2).success == (seed % 2 == 0)


def test_a_maze_is_won_by_the_walks_that_its_board_allows():
    env, rng = make("maze", "mini"), np.random.default_rng(0)
    wins = 0
    for seed in range(200):
        rows = env.reset(seed, "test").text.splitlines()[-4:]
        cells = {(row, column): sign for row, line in enumerate(rows) for column, sign in enumerate(line)}
        [place] = [cell for cell, sign in cells.items() if sign == "P"]
        assert len(env.plan()) >= 4
        while env.turns_left:
            move = env.plan()[0] if rng.random() < 0.8 else rng.choice(list(STEPS))
            ahead = (place[0] + STEPS[move][0], place[1] + STEPS[move][1])
            if cells.get(ahead, "#") != "#":
                place = ahead
            step = answered(env, move)
            assert step.success == (cells[place] == "G")
        wins += step.success
    assert 50 < wins < 200


def test_a_rule_without_lookahead_solves_as_many_mazes_as_the_manual_says():
    env, wins = make("maze", "mini"), 0
    for seed in range(1200):
        env.reset(seed, "test")
        last = None
        while env.turns_left:
            ahead = {move: shifted(env.player, move) for move in STEPS}
            moves = [move for move, cell in ahead.items() if cell in env.floor and cell != last]
            last = env.player
            step = answered(env, min(moves or STEPS, key=lambda move: math.dist(ahead[move], env.goal)))
        wins += step.success
    assert wins / 1200 == pytest.approx(0.86, abs=0.02)


def test_one_search_finds_as_many_people_as_the_manual_says():
    env, wins = make("witnesses", "mini"), 0
    for seed in range(2000):
        name = re.search(r"Where is (.*)\?", env.reset(seed, "test").text)[1]
        found = env.step(f"<search>{name}</search>").observation.text
        cities = re.findall(rf"{re.escape(name)} is in (\w+)", found)
        wins += answered(env, cities[0] if cities else "Oslo").success
    assert wins / 2000 == pytest.approx(0.7, abs=0.03)


def test_witnesses_err_and_stray_as_often_as_the_rules_say():
    env = make("witnesses", "mini")
    kinds = Counter()
    for seed in range(1000):
        first = env.reset(seed, "test")
        name = re.search(r"Where is (.*)\?", first.text)[1]
        found = env.step(f"<search>{name}</search>").observation.text
        for about, city in re.findall(r"(.*) is in (\w+)", found):
            kinds["stray" if about != name else "right" if city == first.reference else "wrong"] += 1
        assert name not in env.step("<search>Someone Else</search>").observation.text
        assert answered(env, first.reference.upper()).success
    assert kinds["stray"] / 2000 == pytest.approx(0.3, abs=0.03)
    assert kinds["wrong"] / 2000 == pytest.approx(0.7 * 0.25 * 19 / 20, abs=0.03)


@pytest.mark.parametrize("name", ["maze", "counting", "witnesses", "running_total"])
def test_the_arena_tests_on_a_thousand_distinct_problems(name):
    env = make(name, "mini")
    firsts = [env.reset(seed, "test") for seed in range(1200)]
    assert len({(first.text, *(image.tobytes() for image in first.images)) for first in firsts}) >= 1000


@pytest.mark.slow
@pytest.mark.parametrize("name", ["maze", "counting", "witnesses", "running_total"])
def test_each_passes_its_audit(name):
    checks = list(audit(resolve(name), problems=300))
    assert [check.passed for check in checks] == [True] * 4, checks
