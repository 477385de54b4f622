"""Saver and the trainer's resets, against worked examples and plain torch."""

from dataclasses import replace

import oracle
import pytest
import torch
from adapters import LORA
from scripted import Scripted
from support import SAVER, spec_for, trainer_for, trajectory

from examples.saver import LoopFinder
from freshper.config.resolve import resolve
from freshper.engines.build import build_learner
from freshper.errors import UserError
from freshper.learner.learner import Objective
from freshper.methods import Turn
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.runs.identity import scope_of_arms, spec_conflicts


def turns(*observations):
    return [Turn(observation, "", 0, False) for observation in observations]


def weights_of(trainer):
    return {name: weight.clone() for name, weight in trainer.engines.learner.weights()}


def test_it_resets_before_it_plays_and_less_as_the_data_grows():
    run = Scripted(SAVER, batch_size=1, iterations=4, prior=2, replay_updates=0)
    for _ in range(4):
        run.play((1,))
    shares, updates, problems_played = zip(*run.resets, strict=True)
    assert shares == pytest.approx([3 / 4 * 2 / 3, 2 / 4 * 2 / 4, 1 / 4 * 2 / 5, 0])
    assert updates == (0, 1, 2, 3) and problems_played == (0, 0, 0, 0)


def test_it_trains_on_the_fresh_batch_and_then_on_a_fixed_mix_of_all_it_has_played():
    run = Scripted(SAVER, batch_size=3, replay_updates=40)
    assert run.play((0,), (0,), (1,))[0] == {0: -1, 1: -1, 2: 1}
    fresh, *replayed = run.play((1,), (0.5,), (1,))
    assert fresh == {3: 1, 4: -1, 5: 1} and len(replayed) == 40
    assert all(sorted(batch.values()) == [-1, 1, 1] for batch in replayed)
    assert set().union(*replayed) == {0, 1, 2, 3, 4, 5}


def test_the_loss_is_the_likelihood_of_each_outcome(text_model):
    spec = spec_for(text_model, method=SAVER, temperature=50)  # at which no episode's chance is tiny
    won = trajectory(replies=[(21, 22), (23,)]).with_advantages([0, 0, 1])
    lost = [trajectory(replies=replies).with_advantages(-1) for replies in ([(24,)], [(25,), (26,)])]
    model = oracle.load(text_model)
    learner = build_learner(spec, ModelSource(text_model), Ranks())
    failing = sum((1 - 0.8 * oracle.logprobs(model, one, 50).sum().exp()).log() for one in lost)
    for batch, likelihood, tokens in [([won], oracle.logprobs(model, won, 50)[2], 3), (lost, failing, 3)]:
        model.zero_grad()
        expected = -likelihood / tokens
        expected.backward()
        norm = torch.cat([parameter.grad.flatten() for parameter in model.parameters()]).norm()
        update = learner.step(batch, Objective(spec.parts().loss), 0.0)
        assert (update.loss, update.grad_norm) == pytest.approx((expected.item(), norm.item()), rel=1e-3)


def test_a_loop_is_found_in_spite_of_instructions_and_counters():
    bumps = turns("Rules\n3 left\nA", "2 left\nA", "1 left\nB")
    goes_back = turns("Rules\n3 left\nC", "2 left\nD", "1 left\nC")
    assert LoopFinder().find([bumps, goes_back]) == [[True, False, False], [False, True, False]]


def test_observations_that_tell_nothing_or_differ_in_a_number_are_no_loop():
    silent = [turns("2 + 2?", "Go on.", "Go on."), turns("3 + 3?", "Go on.", "Go on.")]
    moving = [turns("At: 1", "At: 2", "At: 3"), turns("At: 5", "At: 4", "At: 6")]
    for episodes in (silent, moving):
        assert LoopFinder().find(episodes) == [[False] * 3] * 2


def test_only_a_success_without_pictures_loses_its_loops():
    run = Scripted(SAVER)
    run.decode = lambda episode: turns(f"room {episode.id}", f"room {episode.id}")
    lost = trajectory(replies=[(7, 7), (7,)])
    won = replace(lost, id=1, success=True)
    labelled = run.method.labelled(run, [lost, won, replace(won, id=2, images=(b"",))])
    assert [one.advantages.tolist() for one in labelled] == [[-1, -1, -1], [0, 0, 1], [1, 1, 1]]


@pytest.mark.parametrize("keys", [{}, LORA], ids=["whole", "lora"])
def test_a_reset_moves_every_weight_its_share_of_the_way_back(text_model, keys):
    trainer = trainer_for(text_model, method=SAVER, **keys)
    start = weights_of(trainer)
    trainer.accounts.begin_iteration()
    trainer.update([trajectory(replies=[(21, 22)]).with_advantages(1)])
    trained = weights_of(trainer)
    assert max((trained[name] - start[name]).abs().max() for name in start) > 1e-5
    trainer.reset(0.25)
    expected = {name: 0.75 * trained[name] + 0.25 * start[name] for name in start}
    torch.testing.assert_close(weights_of(trainer), expected, atol=2e-7, rtol=0)


def test_the_policy_that_plays_after_a_reset_is_the_reset_one(text_model):
    keys = {"method": SAVER, "dtype": "bfloat16", "learning_rate": 0.03}  # the sampler has its own weights
    trainer, untrained = trainer_for(text_model, **keys), trainer_for(text_model, **keys)
    trainer.accounts.begin_iteration()
    untrained.accounts.begin_iteration()
    trainer.update([trajectory(replies=[(21, 22)]).with_advantages(1)])
    trainer.engines.sync_weights()
    trainer.reset(1)
    ours, theirs = ([one.tokens.tolist() for one in each.collect()] for each in (trainer, untrained))
    assert ours == theirs


def test_an_episode_played_before_a_reset_is_not_taken_for_one_of_the_present_weights(text_model):
    trainer = trainer_for(text_model, method=SAVER)
    trainer.accounts.begin_iteration()
    before = trainer.collect()
    trainer.reset(0.5)
    after = trainer.collect()
    trainer.update(before + after)
    assert [episode for episode, _ in trainer.accounts.current.births] == after


def test_misuse_is_refused_with_its_cure(text_model):
    with pytest.raises(UserError, match="set `resets_weights = True`"):
        trainer_for(text_model).reset(0.5)
    with pytest.raises(UserError, match="from 0 to 1, not nan"):
        trainer_for(text_model, method=SAVER).reset(float("nan"))
    with pytest.raises(UserError, match=r"resets its weights.*Set lag=0"):
        resolve("maze", SAVER, overrides={"lag": 1})
    with pytest.raises(UserError, match="no use for a critic"):
        resolve("maze", SAVER, overrides={"backbone": "ppo"})


def test_it_can_be_published_beside_an_arm_that_has_the_scales_capacity():
    """Its own default equals that of FreshPER's class, but only its own wins over the scale's."""

    def differing(**keys):
        ours = resolve("maze", SAVER, "mini", overrides=keys)
        theirs = resolve("maze", "freshper", "mini")
        assert ours.keys_read()["capacity"] != theirs.keys_read()["capacity"]
        return [one.name for one in spec_conflicts(ours, theirs, scope_of_arms(ours, theirs))]

    assert differing() == []
    assert differing(capacity=77) == ["capacity"]
