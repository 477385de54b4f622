from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ids, trainer_for, trajectory

from freshper.replay import FifoBuffer


def entries(successes):
    return [replace(trajectory(id=number), success=won) for number, won in enumerate(successes)]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.booleans(), min_size=1, max_size=40), st.sampled_from([0, 2, 6]))
def test_positive_bias_keeps_the_newest_and_the_newest_successes_before_them(successes, reserved):
    queue, again = FifoBuffer(8, positive_bias=reserved / 8), FifoBuffer(8, positive_bias=reserved / 8)
    queue.add(entries(successes))
    again.add(queue)
    newest = list(range(len(successes)))[reserved - 8 :]
    earlier = [number for number in range(newest[0]) if successes[number]]
    assert ids(queue) == ids(again) == earlier[max(0, len(earlier) - reserved) :] + newest


def test_draws_are_uniform_over_both_parts_and_repeat_nothing():
    queue = FifoBuffer(8, positive_bias=0.25)
    queue.add(entries([True, True, *[False] * 10]))
    draws = [ids(queue.sample(4, np.random.default_rng(seed))) for seed in range(2000)]
    assert {len(set(draw)) for draw in draws} == {4}
    shares = {number: count / 2000 for number, count in Counter(sum(draws, [])).items()}  # noqa: RUF017
    assert shares == pytest.approx(dict.fromkeys([0, 1, *range(6, 12)], 0.5), abs=0.04)


def test_one_batch_of_room_and_a_ratio_of_one_is_on_policy(text_model):
    pair = [
        trainer_for(text_model, method=name, capacity=8, replay_ratio=1) for name in ("fifo", "on_policy")
    ]
    for trainer in pair * 3:
        trainer.iterate()
    torch.testing.assert_close(*(dict(trainer.engines.learner.weights()) for trainer in pair), atol=0, rtol=0)


@pytest.mark.parametrize(("ratio", "updates"), [(0.5, [1, 1, 2, 2]), (1.5, [2, 3, 5, 6])])
def test_the_replay_ratio_sets_the_updates(text_model, ratio, updates):
    trainer = trainer_for(text_model, method="fifo", replay_ratio=ratio, max_turns=2)
    assert [trainer.iterate() and trainer.counts.updates for _ in updates] == updates
    assert trainer.counts.row()["episodes_trained"] == ratio * trainer.counts.episodes
