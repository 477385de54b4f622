from dataclasses import replace

import numpy as np
import oracle
import pytest
import torch
from support import clipped_ratio, first_tasks, spec_for, token_batch, trajectory

from freshper.engines.build import build_collector, build_learner
from freshper.errors import UserError
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.training.trainer import learning_rate


def learner_for(model, **keys):
    return build_learner(spec_for(model, **keys), ModelSource(model), Ranks())


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "moves"),
    [(1.5, 2, -2.4, False), (1.5, -2, 3.0, True), (0.5, 2, -1.0, True), (0.5, -2, 1.6, False)],
)
def test_the_ratio_is_clipped_only_where_that_is_pessimistic(ratio, advantage, loss, moves):
    logprobs = torch.tensor([ratio]).log().requires_grad_()
    value, logged = clipped_ratio(0.2).per_token(token_batch(logprobs, [0], [advantage]))
    value.backward()
    assert value.item() == pytest.approx(loss) and bool(logprobs.grad) == moves != bool(logged["clipped"])


def test_a_hugely_stale_token_leaves_the_gradient_finite():
    logprobs = torch.zeros(1, requires_grad=True)
    clipped_ratio(0.2).per_token(token_batch(logprobs, [-200], [1]))[0].backward()
    assert logprobs.grad == 0


@pytest.mark.parametrize("budget", [1, 4096])
def test_the_loss_is_a_mean_over_tokens_however_the_batch_is_cut(text_model, budget):
    model, batch = oracle.load(text_model), []
    for reply, advantage in [((7,), 1), ((7, 8, 9), -1)]:
        episode = trajectory(replies=[reply], advantages=np.full(len(reply), advantage, np.float32))
        batch.append(replace(episode, logprobs=oracle.logprobs(model, episode, 0.99).detach().numpy()))
    update = learner_for(text_model, micro_batch_tokens=budget).step(batch, clipped_ratio(0.2), 0.0)
    assert update.loss == pytest.approx(0.5, abs=1e-5)


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("kind", ["text", "vision"])
def test_the_gradient_equals_plain_torch(request, kind, checkpointing):
    folder = request.getfixturevalue(f"{kind}_model")
    setting = {"env": "frozenlake_vlm", "cell_pixels": 21} if kind == "vision" else {}
    spec = spec_for(
        folder, micro_batch_tokens=200, max_grad_norm=1e9, gradient_checkpointing=checkpointing, **setting
    )
    source, rng = ModelSource(folder), np.random.default_rng(0)

    def noise(episode):
        return rng.normal(0, 0.3, len(episode.logprobs)).astype(np.float32)

    batch = [
        replace(
            e, logprobs=e.logprobs + noise(e), reference_logprobs=e.logprobs + noise(e), advantages=noise(e)
        )
        for e in build_collector(spec, source).play(first_tasks(spec))
    ]
    weights = rng.random(len(batch))

    model, total = oracle.load(folder), 0
    for episode, weight in zip(batch, weights, strict=True):
        now = oracle.logprobs(model, episode, 0.99)
        entropy = torch.distributions.Categorical(logits=oracle.distributions(model, episode, 0.99)).entropy()
        ratio, advantage = (now - torch.tensor(episode.logprobs)).exp(), torch.tensor(episode.advantages)
        surrogate = torch.where(advantage > 0, ratio.clamp(max=1.2), ratio.clamp(min=0.8)) * advantage
        to_reference = (torch.tensor(episode.reference_logprobs) - now).exp()
        total += weight * (-surrogate + 0.05 * (to_reference - to_reference.log() - 1) - 0.01 * entropy).sum()
    (total / sum(len(episode.logprobs) for episode in batch)).backward()

    learner = build_learner(spec, source, Ranks())
    learner.step(batch, clipped_ratio(0.2, 0.05, 0.01), 0.0, weights)
    expected = dict(model.named_parameters())
    for name, parameter in learner.engine.policy.network.named_parameters():
        gradient = learner.engine.state(parameter)["exp_avg"] / 0.1  # Adam's first moment after one step
        torch.testing.assert_close(gradient, expected[name].grad, atol=1e-5, rtol=0)


def test_the_reference_is_loaded_only_for_kl_and_stays_frozen(text_model):
    assert learner_for(text_model).reference is None
    learner = learner_for(text_model, kl_loss=0.05)
    batch = [trajectory(replies=[(7, 8), (9,)], advantages=np.ones(3, np.float32))]
    learner.step(batch, clipped_ratio(0.2, entropy_bonus=1), 0.1)
    expected = oracle.logprobs(oracle.load(text_model), batch[0], 0.99).detach()
    assert learner.score_reference(batch)[0] == pytest.approx(expected.numpy(), abs=1e-5)
    assert learner.step(batch, clipped_ratio(0.2), 0).outputs[0].logprobs != pytest.approx(
        expected.numpy(), abs=0.1
    )


def test_a_non_finite_loss_stops_before_the_weights_change(text_model):
    learner = learner_for(text_model)
    with pytest.raises(UserError, match=r"loss is nan.*Lower learning_rate"):
        learner.step([trajectory(advantages=np.float32([np.nan]))], clipped_ratio(0.2), 0.1)
    assert all(weight.isfinite().all() for _, weight in learner.weights())


def test_schedules_depend_on_the_iteration(text_model):
    spec = spec_for(text_model, iterations=110, warmup_iterations=10, learning_rate=1.0)
    assert [learning_rate(spec, i) for i in (1, 10, 11, 61)] == pytest.approx([0.1, 1, 1, 0.5])
    assert 0 < learning_rate(spec, 110) < 1e-3
