"""Each rival on a scripted history, with advantages that were worked out from its paper's rule."""

import math
from collections import Counter

import pytest
import torch
from scripted import Scripted
from support import RIVALS, ids

from freshper.config.resolve import check_needs, resolve
from freshper.errors import UserError
from freshper.objectives import TokenBatch

PAIR = 0.7071  # ½ over the sample deviation of {0, 1}
WON, LOST, MIXED = (1, 1), (0, 0), (1, 0)


def test_repo_replays_the_best_of_a_problems_last_two_visits_against_each_other():
    run = Scripted("repo", group_size=2, batch_size=2, problem_pool=1)
    a = 0.707  # its deviation has 1e-4 added
    assert run.play((0, 1)) == [{0: -a, 1: a}]
    assert run.play(LOST) == [{2: 0, 3: 0}]
    # Of the tied failures 0, 2 and 3, the oldest. The fresh successes enter only afterwards.
    assert run.play(WON) == [{4: 0, 5: 0, 1: a, 0: -a}]
    assert ids(run.method.store[0]) == [2, 3, 4, 5]
    # Two stored successes are compared only with each other, so they teach nothing.
    assert run.play(MIXED) == [{6: a, 7: -a, 4: 0, 5: 0}]
    assert run.method.metrics() == {"episodes_stored": 4}


def test_repo_keeps_problems_apart():
    run = Scripted("repo", group_size=2, batch_size=4, problem_pool=2)
    run.play(WON, LOST), run.play(WON, (0, 0.5))
    assert run.play(LOST, LOST) == [{8: 0, 9: 0, 10: 0, 11: 0, 0: 0, 1: 0, 7: 0.7069, 2: -0.7069}]


def test_exgrpo_waits_stores_replays_and_retires():
    run = Scripted("exgrpo", group_size=4, batch_size=8, problem_pool=4)
    method = run.method
    run.play((1, 0, 0, 0), (1, 0, 0, 0))  # a success rate of 0.25
    assert not method.successes
    run.texts = {9: 8}  # the same reply twice
    run.play((1, 1, 1, 0), (1, 1, 1, 1))
    assert (ids(method.successes[2]), method.buckets, method.retired) == ([8, 10], {2: 3}, {3})

    run.entropies = {8: 0.9, 10: 0.2}
    assert run.play((0, 0, 0, 0), (1, 0, 0)) == [
        {16: 0, 17: 0, 18: 0, 19: 0, 20: 0.5, 21: -0.5, 22: -0.5, 10: 0.5}
    ]
    assert (run.problems, run.scored, run.options[0]["loss"].replayed) == ([0, 2], [8, 10], {10})
    assert (ids(method.successes[2]), method.buckets) == ([8, 10, 20], {2: 2})

    run.play((0, 0, 0, 0), (1, 1, 1))  # with the replayed one, all four succeed
    assert (method.successes, method.buckets, method.retired) == ({}, {}, {2, 3})
    run.play((0, 0, 0, 0), (0, 0, 0, 0))
    assert run.problems == [0, 1]  # the stream's 2 and 3 were passed over


def test_exgrpo_retires_before_replay_starts_and_fills_its_batch_when_all_are_retired():
    run = Scripted("exgrpo", group_size=2, batch_size=4, problem_pool=2, start_at_success=1)
    run.play(WON, WON)
    assert run.method.retired == {0, 1} and not run.method.started
    assert run.play(LOST, LOST) == [{4: 0, 5: 0, 6: 0, 7: 0}]


def test_exgrpo_draws_a_bucket_by_its_distance_from_half_and_not_by_its_size():
    method = Scripted("exgrpo").method
    method.buckets = {0: 4, 1: 5, 2: 2, 3: 2, 4: 2}
    weights = [1, math.exp(-0.5), *[math.exp(-2) / 3] * 3]
    drawn = Counter(method.draw_problems(1)[0] for _ in range(3000))
    assert [drawn[n] / 3000 for n in range(5)] == pytest.approx(
        [w / sum(weights) for w in weights], abs=0.025
    )
    assert sorted(method.draw_problems(9)) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("loss", "fresh"), [("reinforce", 0.5), ("clip", 0)])
def test_exgrpo_shapes_only_the_replayed_tokens(loss, fresh):
    run = Scripted("exgrpo", group_size=2, batch_size=4, loss=loss)
    run.play(MIXED, MIXED), run.play(MIXED, (0,))
    first, *_, replayed = run.batches[0]
    logprobs = torch.tensor([2.0, 1.0]).log().requires_grad_()
    losses, _ = run.options[0]["loss"].per_token(TokenBatch([first, replayed], logprobs, logprobs))
    losses.sum().backward()
    assert (-logprobs.grad).tolist() == pytest.approx([fresh, 0.5 * 0.1 / 1.1**2])


def test_dots_plays_half_and_replays_whole_mixed_groups_with_their_first_advantages():
    run = Scripted("dots", group_size=2, batch_size=8)
    assert run.play(MIXED, WON) == [{0: PAIR, 1: -PAIR, 2: 0, 3: 0}]
    assert run.play((0, 1), LOST) == [{4: -PAIR, 5: PAIR, 6: 0, 7: 0}]  # one stored group is too few
    [batch] = run.play(MIXED, MIXED)
    assert batch == {8: PAIR, 9: -PAIR, 10: PAIR, 11: -PAIR, 0: PAIR, 1: -PAIR, 4: -PAIR, 5: PAIR}
    pairs = Counter()
    for _ in range(300):
        pairs[frozenset(run.play(LOST, LOST)[0]) & {0, 4, 8, 10}] += 1
    assert len(pairs) == 6 and {len(pair) for pair in pairs} == {2} and min(pairs.values()) > 30
    run.play(MIXED, LOST)
    assert [group[0].id for group in run.method.store][:3] == [4, 8, 10]


def test_ssr_refills_its_batch_from_half_a_batch_of_episodes_with_an_advantage():
    run = Scripted("ssr", group_size=4, batch_size=8)
    assert run.play((0, 0, 0, 0), (1, 1, 1, 1)) == []
    assert run.play((1, 0, 0, 0), (1, 1, 1, 1)) == [{8: 1.5, 9: -0.5, 10: -0.5, 11: -0.5}]
    assert ids(run.batches[0])[:4] == [8, 9, 10, 11] and len(run.batches[0]) == 8
    drawn = Counter()
    for _ in range(100):
        run.play((0, 0, 0, 0), (0, 0, 0, 0))
        drawn.update(ids(run.batches[0]))
    assert [drawn[n] / 800 for n in (8, 9, 10, 11)] == pytest.approx([1 / 2, *[1 / 6] * 3], abs=0.04)
    first = 16 + 100 * 8
    run.play((1, 0.5, 0.5, 0), (0, 0, 0, 0))  # two of these are at their group's mean
    assert ids(run.method.store) == [10, 11, first, first + 3]


@pytest.mark.parametrize(("method", "groups"), [("ssr", 2), ("dots", 1), ("spear", 2)])
def test_a_kl_penalty_does_not_make_equal_rewards_worth_storing(method, groups):
    run = Scripted(method, group_size=2, batch_size=4, kl_reward=0.5)
    run.play(*[WON] * groups)
    assert not run.method.store


def test_spear_imitates_once_enough_episodes_beat_the_median_and_then_starts_again():
    run = Scripted("spear", group_size=2, batch_size=2, iterations=30)
    assert run.play(MIXED) == [{0: 0.5, 1: -0.5}]
    for rewards in (MIXED, (0.2, 0), MIXED):
        assert len(run.play(rewards)) == 1
    # Four are stored, but 0.2 is below the median of 0.5, and three are not more than 1.5 batches.
    assert len(run.play(MIXED)) == 1 and ids(one for _, one in run.method.store) == [0, 2, 4, 6, 8]
    fresh, imitated = run.play((0, 0.6))
    assert fresh == {10: -0.3, 11: 0.3}
    assert imitated.keys() < {0, 2, 6, 8} and list(imitated.values()) == [0.5, 0.5]
    assert run.options[1]["weights"] == pytest.approx([0.3455] * 2, abs=1e-4)  # (1 − cos 72°) / 2
    assert ids(one for _, one in run.method.store) == [11]
    assert run.method.metrics() == {"episodes_stored": 1, "imitation_updates": 1}


def test_spear_measures_age_from_its_newest_entry():
    run = Scripted("spear", group_size=2, batch_size=2, max_age=2, replay_threshold=99)
    for rewards in (MIXED, MIXED, LOST, MIXED):
        run.play(rewards)
    assert [born for born, _ in run.method.store] == [1, 2, 4]
    for _ in range(5):
        run.play(LOST)
    assert [born for born, _ in run.method.store] == [2, 4]


def test_dapo_plays_until_the_batch_is_mixed_and_gives_up_after_its_rounds():
    run = Scripted("dapo", group_size=2, batch_size=4, max_rounds=3)
    assert run.play(WON, MIXED, (0, 1), MIXED) == [{2: PAIR, 3: -PAIR, 4: -PAIR, 5: PAIR}]
    assert run.play(*[LOST] * 5, MIXED) == [{18: PAIR, 19: -PAIR}]
    assert run.problems == [4, 5, 6, 7, 8, 9]  # the surplus is not kept for later
    assert run.play(*[WON] * 6) == []
    assert run.method.metrics() == {"batches_resampled": 5, "episodes_discarded": 26}


def test_batch_per_draws_the_newest_batchs_successes_and_nothing_older():
    run = Scripted("batch_per", group_size=2, batch_size=4, backbone="grpo", advantage_clip=20)
    run.play(WON, WON)
    assert run.play(MIXED, LOST) == [{4: PAIR, 5: -PAIR, 6: 0, 7: 0}, {4: PAIR}, {4: PAIR}]


@pytest.mark.parametrize(
    ("method", "keys", "reason"),
    [
        *((name, {"group_size": 1, "backbone": "reinforce"}, "Set it to 2 or more") for name in RIVALS),
        ("repo", {"problem_pool": None}, "without a pool none does"),
        ("dots", {"batch_size": 8}, "Raise it to 16"),
        ("exgrpo", {"batch_size": 8}, "Raise it to 16"),
    ],
)
def test_a_rival_that_cannot_work_is_refused(method, keys, reason):
    with pytest.raises(UserError, match=reason):
        resolve("gsm8k", method, overrides=keys)


@pytest.mark.parametrize(
    ("env", "method", "keys", "warning"),
    [
        ("gsm8k", "repo", {"problem_pool": 400}, "Lower problem_pool to 266"),
        ("gsm8k", "repo", {"problem_pool": 399}, None),
        ("gsm8k", "exgrpo", {"problem_pool": None}, "no problem recurs"),
        ("sokoban_simple", "exgrpo", {}, None),
    ],
)
def test_a_need_that_may_be_unmet_is_warned_of(caplog, env, method, keys, warning):
    spec = resolve(env, method, overrides=keys)
    check_needs([spec, spec])
    assert [warning in message for message in caplog.messages] == [True] * bool(warning)


def test_a_method_that_replays_successes_is_refused_where_there_are_none():
    spec = resolve("gsm8k", "exgrpo", overrides={"label": {"metric": "score"}})
    spec = spec.model_copy(update={"environment": "support:Lottery", "rules": {"max_turns": 1}})
    with pytest.raises(UserError, match="defines none"):
        check_needs([spec])
