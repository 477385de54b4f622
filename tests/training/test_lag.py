import copy
import json

import numpy as np
import oracle
import pytest
import torch
from support import assert_same_run, metrics, spec_for, spy_on_updates, stop_during, train, trainer_for

from freshper.errors import UserError
from freshper.methods import Method
from freshper.methods.rtpg import episode_weights
from freshper.plugins import METHODS
from freshper.workflow.plan import Plan

FAST = {"learning_rate": 3e-3, "batch_size": 4}


def course(trainer, iterations):
    """Plain transformers models with each iteration's first weights, its row, and its updates."""
    seen, model, course = spy_on_updates(trainer), oracle.load(trainer.spec.model), {}
    for iteration in range(1, iterations + 1):
        model.load_state_dict(trainer.engines.learner.engine.policy.network.state_dict())
        course[iteration] = copy.deepcopy(model), trainer.iterate(), seen[:]
        seen.clear()
    return course


@torch.no_grad()
def logprobs(model, episodes):
    return np.concatenate([oracle.logprobs(model, episode, 0.99) for episode in episodes])


@pytest.mark.parametrize(("lag", "age_unit"), [(1, "iterations"), (2, "updates")])
def test_a_batch_is_played_and_measured_by_the_weights_of_lag_iterations_before(text_model, lag, age_unit):
    trainer = trainer_for(text_model, method="epochs", replay_updates=1, lag=lag, age_unit=age_unit, **FAST)
    past = course(trainer, 4)
    for iteration, (_, row, [(fresh, _), _]) in past.items():
        began, sampled = max(1, iteration - lag), np.concatenate([one.logprobs for one in fresh])
        gaps = {other: abs(logprobs(past[other][0], fresh) - sampled).max() for other in past}
        assert [other for other, gap in gaps.items() if gap < 1e-3] == [began]
        assert np.concatenate([one.usage.birth_logprobs for one in fresh]) == pytest.approx(sampled, abs=1e-4)
        with torch.no_grad():
            logs = torch.cat([oracle.distributions(past[began][0], one, 0.99) for one in fresh])
        assert row["entropy"] == pytest.approx(-(logs.exp() * logs).sum(1).mean().item(), abs=1e-4)
        assert row["surprisal"] == pytest.approx(-sampled.mean(), abs=1e-4) and row["logprob_gap"] < 1e-4
        version = 2 * (began - 1)
        birth, now = (version, 2 * iteration - 1) if age_unit == "updates" else (began, iteration)
        assert {(one.version, one.birth, one.usage.replays) for one in fresh} == {(version, birth, 1)}
        assert row["replay_age"] == now - birth
    assert trainer.counts.row()["episodes_replayed"] == 4 * 4  # each second update alone

    _, evaluated = trainer.evaluate()
    model = past[1][0]
    model.load_state_dict(trainer.engines.learner.engine.policy.network.state_dict())
    sampled = np.concatenate([one.logprobs for one in evaluated])
    assert logprobs(model, evaluated) == pytest.approx(sampled, abs=1e-4)


def test_the_check_fails_when_a_sampler_has_other_weights_than_the_lag_says(text_model):
    trainer = trainer_for(text_model, lag=1, max_logprob_gap=1e-3, **FAST)
    trainer.engines.collector.sampler.load_weights = lambda _: None
    trainer.iterate(), trainer.iterate()  # the start weights are the right ones for these
    with pytest.raises(UserError, match=r"logprob_gap is .* at iteration 3"):
        trainer.iterate()


@pytest.mark.parametrize("keys", [{}, {"problem_pool": 3, "group_size": 2, "equal_episodes": True}])
def test_lag_leaves_the_problems_and_their_random_numbers_alone(text_model, keys):
    def played(lag):
        trainer = trainer_for(
            text_model, method="on_policy", lag=lag, learning_rate=1e-12, batch_size=4, **keys
        )
        seen = spy_on_updates(trainer)
        rows = [trainer.iterate() for _ in range(3)]
        assert trainer.counts.row()["episodes_replayed"] == 0 and "replay_age" not in rows[-1]
        return [(one.id, one.group, one.problem, one.tokens.tolist()) for batch, _ in seen for one in batch]

    assert played(1) == played(0)


def test_rtpg_corrects_a_lagged_fresh_batch_too(text_model):
    past = course(trainer_for(text_model, method="rtpg", window=2, lag=1, **FAST), 3)
    now, _, [(window, weights)] = past[3]
    players = [past[1][0]] * 4 + [past[2][0]] * 4
    ratios = [(logprobs(now, [e]) - logprobs(m, [e])).sum() for e, m in zip(window, players, strict=True)]
    assert weights == pytest.approx(episode_weights(np.reshape(ratios, (2, 4)), "adaptive", 2).ravel(), 1e-2)


def test_priorities_decay_from_the_step_that_played(text_model):
    trainer = trainer_for(text_model, method="recency", tau=3, alpha=1, replay_updates=0, lag=1, **FAST)
    for _ in range(3):
        trainer.iterate()
    expected = np.repeat(np.exp([0, 0, 1 / 3]), 4)
    assert trainer.parts.method.buffer.probabilities(3) == pytest.approx(expected / expected.sum())


@pytest.mark.slow
def test_a_run_resumes_and_is_extended_with_batches_in_flight(text_model, tmp_path):
    def spec(iterations):
        keys = {"method": "fifo", "replay_ratio": 0.7, "lr_schedule": "constant", "eval_episodes": 2} | FAST
        return spec_for(text_model, lag=2, iterations=iterations, eval_every=9, **keys)

    stop_during(3, tmp_path / "parts", spec(5))
    train(tmp_path / "parts", spec(5))
    progress = json.loads((tmp_path / "parts/checkpoints/000005/progress.json").read_text())
    assert progress["in_flight"] == [[4, 3], [5, 3]]  # iteration 4 made no update
    assert_same_run(train(tmp_path / "parts", spec(8)), train(tmp_path / "whole", spec(8)))
    assert len(metrics(tmp_path / "whole")) == 9


@pytest.mark.parametrize(
    "iterate",
    [
        lambda trainer: trainer.collect() + trainer.collect(),
        lambda trainer: trainer.collect([7, 8], 2),
        lambda trainer: None,
    ],
)
def test_a_method_that_collects_otherwise_is_told(text_model, monkeypatch, iterate):
    mine = type("Mine", (Method,), {"iterate": lambda _, trainer: iterate(trainer)})
    monkeypatch.setitem(METHODS.local, "mine:Mine", mine)
    with pytest.raises(UserError, match=r"Mine collected in its own way in iteration 1.*chooses_problems"):
        trainer_for(text_model, method="mine:Mine", lag=1, **FAST).iterate()


@pytest.mark.parametrize("key", ["lag", "samplers"])
def test_a_method_that_chooses_its_problems_is_refused_in_the_plan(key):
    with pytest.raises(UserError, match=f"{key}: method dapo chooses its problems"):
        Plan({"envs": "frozenlake", "methods": "dapo", key: 1})
