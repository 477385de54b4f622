from itertools import product

import numpy as np
import oracle
import pytest
import torch
from support import spec_for, spy_on_updates, trainer_for, trajectory

from freshper.errors import UserError
from freshper.objectives.returns import td_errors, with_gae
from freshper.plugins import METHODS

REWARDS, VALUES = np.array([1.0, 0, 2]), np.float32([0.5, 1, -1])


@pytest.mark.parametrize(
    ("steps", "errors"),
    [
        (1, [1 + 0.9 - 0.5, -0.9 - 1, 2 + 1]),
        (2, [1 - 0.81 - 0.5, 1.8 - 1, 3]),
        (3, [1 + 1.62 - 0.5, 0.8, 3]),
        (9, [2.12, 0.8, 3]),
    ],
)
def test_n_step_errors(steps, errors):
    assert td_errors(REWARDS, VALUES, 0.9, steps) == pytest.approx(errors)


@pytest.mark.parametrize(
    ("lam", "expected"), [(0, [1.4, -1.9, 3]), (0.5, [1.1525, -0.55, 3]), (1, [2.12, 0.8, 3])]
)
def test_gae_is_shared_by_a_turns_tokens(lam, expected):
    episode = with_gae(trajectory(replies=[(1, 2), (3,), (4,)], rewards=REWARDS), VALUES, 0.9, lam, 0.0)
    assert episode.returns == pytest.approx(np.repeat(expected, [2, 1, 1]))
    assert episode.value_targets == pytest.approx(np.repeat(expected + VALUES, [2, 1, 1]))


def test_the_kl_penalty_is_part_of_a_turns_reward():
    episode = trajectory(replies=[(1, 2), (3,)], rewards=[0, 1], reference_logprobs=np.float32([-1, -2, -4]))
    assert with_gae(episode, np.zeros(2), 1, 0, kl_reward=0.1).returns == pytest.approx([-0.3, -0.3, 0.6])


def test_grpo_standardizes_whole_returns_in_each_group():
    rewards = [([0, 1], 0), ([3], 0), ([5], 0), ([10], 1), ([50], 1), *[([0.35], 2)] * 7]
    batch = [trajectory(replies=[(1,)] * len(r), rewards=r, group=group) for r, group in rewards]
    done = (
        spec_for("any", backbone="grpo", advantage_clip=0.9).parts().estimator.compute_advantages(batch, [])
    )
    advantages = np.concatenate([episode.advantages for episode in done])
    assert advantages == pytest.approx([-0.9, -0.9, 0, 0.9, -(0.5**0.5), 0.5**0.5, *[0] * 7])


def test_ppos_gradient_equals_plain_torch(text_model):
    trainer = trainer_for(text_model, method="on_policy", backbone="ppo", max_grad_norm=1e9, gae_lambda=1)
    policy, updates = trainer.engines.learner.engine.policy, spy_on_updates(trainer)
    model, head = oracle.load(text_model), torch.nn.Linear(64, 1)
    torch.nn.init.normal_(head.weight, std=0.1, generator=torch.Generator().manual_seed(0))
    torch.nn.init.ones_(head.bias)
    policy.value_head.load_state_dict(head.state_dict())
    trainer.iterate()

    [(batch, _)], total = updates, 0
    for episode in batch:
        hidden = model.model(torch.tensor(episode.tokens[None], dtype=torch.long)).last_hidden_state[0]
        before_replies = np.flatnonzero(~episode.is_action[:-1] & episode.is_action[1:])
        to_go = torch.tensor(np.cumsum(episode.rewards[::-1])[::-1].copy())
        error = (to_go - head(hidden[before_replies])[:, 0]).repeat_interleave(
            torch.tensor(episode.reply_lengths)
        )
        assert episode.returns == pytest.approx(error.detach().numpy(), abs=1e-4)
        huber = torch.where(error.abs() < 1, error**2 / 2, error.abs() - 0.5)
        total += (
            0.05 * huber - oracle.logprobs(model, episode, 0.99) * torch.tensor(episode.advantages)
        ).sum()
    (total / sum(len(episode.logprobs) for episode in batch)).backward()
    expected = dict(model.named_parameters()) | dict(head.named_parameters("value_head"))
    for name, parameter in policy.stored_parameters():
        gradient = trainer.engines.learner.engine.state(parameter)["exp_avg"] / 0.1
        torch.testing.assert_close(gradient, expected[name].grad, atol=1e-5, rtol=1e-4)


def test_a_td_priority_is_renewed_by_each_replay_and_only_then(text_model):
    keys = {"backbone": "ppo", "priority": "td", "replay_updates": 1, "learning_rate": 5e-3, "alpha": 1}
    trainer = trainer_for(text_model, method="per", **keys)
    step, values = trainer.engines.learner.step, {}

    def noting_values(batch, *rest, **more):
        values.update(
            {id(e.tokens): s.values for e, s in zip(batch, trainer.engines.learner.score(batch), strict=True)}
        )
        return step(batch, *rest, **more)

    trainer.engines.learner.step = noting_values
    trainer.iterate(), trainer.iterate()
    entries, arrays, _ = trainer.parts.method.buffer.state()
    assert {0, 1} <= {entry.usage.replays for entry in entries}
    for entry, base in zip(entries, arrays["bases"], strict=True):
        last = values[id(entry.tokens)]
        errors = entry.rewards + np.append(last[1:], 0) - last
        assert base == pytest.approx(np.abs(errors).mean(), abs=1e-4)


def test_alpha_anneals_from_the_first_iteration_to_the_last(text_model):
    trainer = trainer_for(text_model, method="per", batch_size=16, iterations=3, alpha=1, final_alpha=0)
    for alpha in (1, 0.5, 0):
        trainer.iterate()
        buffer = trainer.parts.method.buffer
        chances = np.array([abs(entry.score) + 1e-6 for entry in buffer.state()[0]]) ** alpha
        assert buffer.probabilities(step=9) == pytest.approx(chances / chances.sum())
    assert len({entry.score for entry in buffer.state()[0]}) > 1


@pytest.mark.parametrize(("method", "backbone"), list(product(METHODS.built_in, ["grpo", "ppo"])))
def test_a_backbone_goes_with_a_method_or_is_refused(text_model, method, backbone):
    if method == "rtpg":
        with pytest.raises(UserError, match=r"would bias\. Set backbone=reinforce"):
            spec_for(text_model, method=method, backbone=backbone)
    elif method != "raft":  # which reads no advantages
        trainer = trainer_for(text_model, method=method, backbone=backbone, max_turns=2, group_size=2)
        assert trainer.iterate()["grad_norm"] > 0


@pytest.mark.parametrize(
    ("keys", "reason"),
    [({"priority": "td"}, "td needs a critic"), ({"backbone": "grpo", "group_size": 1}, "group_size to 2")],
)
def test_a_backbone_that_lacks_what_it_needs_is_refused(keys, reason):
    with pytest.raises(UserError, match=reason):
        spec_for("any", **keys)
