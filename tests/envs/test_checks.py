import math
import re
from fractions import Fraction

import numpy as np
import pytest

from freshper.envs import Env, Observation, Rules, Step, make
from freshper.errors import UserError

GO = Observation("Go")


class Mine(Env):
    def __init__(self, first=GO, step=None):
        super().__init__(Rules(max_turns=2))
        self.first, self.next = first, step

    def start(self, seed, split):
        return self.first

    def act(self, reply):
        return self.next


def stepped(step):
    env = Mine(step=step)
    env.reset()
    return env.step("reply")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        *[(Step(GO, bad), "the reward is") for bad in (math.nan, -math.inf, None, "1", [1, 0], 1e39, 1j)],
        (Step(GO, 0, measures={"success": 7}), "reports eval_success"),
        (Step(GO, 0, measures={"valid": 1}), "reports eval_valid"),
        (Step(GO, 0, measures={"steps": math.nan}), "the measure 'steps' is nan"),
        (Step(GO, 0, measures={3: 1}), "measures: a name is 3"),
        (Step(GO, 0, measures=None), "measures is None"),
        (Step(GO, 0, False, False, {"info": 1}), "success is {'info': 1}"),
        (Step(GO, 0, success=0.5), "success is 0.5"),
        (Step(GO, 0, terminated="False"), "terminated is 'False'"),
        (Step(GO, 0, note=None), "the note is None"),
        (Step(Observation("Go", reference=7), 0), "the reference is 7"),
        (Step("Go", 0), "the step's observation is 'Go'"),
        (Step(Observation(None), 0), "text is None"),
        (Step(Observation("\ud800"), 0), "lone surrogate"),
        (Step(Observation("Go", (np.zeros((2, 2)),)), 0), "a Pillow image"),
        ((GO, 1.0, True, False, {}), "must be a Step"),
        (None, "must be a Step"),
    ],
)
def test_an_unusable_step_is_refused_with_its_class_and_method(step, message):
    with pytest.raises(UserError, match=rf"^Mine\.act: .*{re.escape(message)}"):
        stepped(step)


@pytest.mark.parametrize("first", ["Go", (GO, {}), None])
def test_start_must_return_an_observation(first):
    with pytest.raises(UserError, match=r"^Mine\.start: .*must be an Observation"):
        Mine(first).reset()


def test_numbers_and_flags_of_other_types_arrive_plain():
    step = stepped(Step(GO, Fraction(1, 2), np.True_, None, re.match("a", "a"), 1, {"n": np.float32(2)}))
    assert step == Step(GO, 0.5, True, False, True, True, {"n": 2.0})
    assert step.valid is True  # the format penalty is weighted by its inverse, and ~1 is -2


def test_overrides_are_checked_too():
    class Batched(Mine):
        @classmethod
        def step_all(cls, envs, replies):
            return [Step(GO, float(reply)) for reply in replies if reply]

        def prepare(self):
            pass

        def solve(self):
            return 7

    env = Batched()
    for call, message in [
        (lambda: env.step_all([env], ["nan"]), "step_all: the reward is nan"),
        (lambda: env.step_all([env, env], ["1", ""]), "step_all: .*a list of 2, not of 1"),
        (env.prepare, "prepare: the result is None"),
        (env.solve, "solve: the result is 7"),
    ]:
        with pytest.raises(UserError, match=rf"^Batched\.{message}"):
            call()


@pytest.mark.parametrize(
    ("env", "rules", "message"),
    [
        ("sokoban_simple", {"size": 200}, "size: .* 16"),
        ("sokoban_simple", {"boxes": 10**9}, "boxes: .* at most 8"),
        ("sokoban_simple", {"max_turns": 10**9}, "max_turns: .* 1000"),
        ("nq_search", {"top_k": 10**9}, "top_k: .* 1000"),
    ],
)
def test_a_size_past_its_limit_is_refused_by_name(env, rules, message):
    with pytest.raises(UserError, match=message):
        make(env, **rules)
