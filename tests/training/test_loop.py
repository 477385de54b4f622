import json
from collections import Counter

import numpy as np
import pytest
from support import (
    RIVALS,
    assert_same_run,
    metrics,
    spec_for,
    spy_on_updates,
    train,
    trainer_for,
    trajectory,
    write_setting,
)

from freshper.errors import UserError
from freshper.objectives import advantages as estimators
from freshper.plugins import METHODS
from freshper.policy.source import ModelSource
from freshper.trajectory import PolicyOutput


def gain_from_training(model):
    keys = {"iterations": 50, "batch_size": 32, "group_size": 4, "learning_rate": 7e-4, "eval_episodes": 512}
    trainer = trainer_for(model, method="on_policy", eval_split="validation", parallel_episodes=512, **keys)
    before = trainer.evaluate()[0]["eval_success"]
    for _ in range(keys["iterations"]):
        trainer.iterate()
    return trainer.evaluate()[0]["eval_success"] - before


def test_on_policy_training_raises_success(text_model):
    assert gain_from_training(text_model) > 0.04


@pytest.mark.slow
def test_a_flipped_advantage_lowers_success(text_model, monkeypatch):
    real = estimators.whitened

    def flipped(batch, clip):
        return [episode.with_advantages(-episode.advantages) for episode in real(batch, clip)]

    monkeypatch.setattr(estimators, "whitened", flipped)
    assert gain_from_training(text_model) < -0.04


def test_a_seed_gives_the_same_run_twice_and_another_seed_does_not(text_model, tmp_path):
    first, again, other = (
        train(tmp_path / str(n), spec_for(text_model, seed=s)) for n, s in enumerate([1, 1, 2])
    )
    assert_same_run(first, again)
    assert metrics(first) != metrics(other)


def test_no_decay_is_per_without_importance_weights(text_model, tmp_path):
    undecayed = train(tmp_path / "inf", spec_for(text_model, tau="inf"))
    assert_same_run(
        undecayed, train(tmp_path / "plain", spec_for(text_model, method="per", importance_weights=False))
    )
    assert metrics(undecayed) != metrics(train(tmp_path / "decayed", spec_for(text_model, tau=1)))


@pytest.mark.parametrize("method", ["freshper", "epochs"])
def test_no_replay_updates_is_on_policy(text_model, tmp_path, method):
    assert_same_run(
        train(tmp_path / "none", spec_for(text_model, method=method, replay_updates=0)),
        train(tmp_path / "on_policy", spec_for(text_model, method="on_policy")),
    )


@pytest.mark.parametrize("method", [name for name in METHODS.built_in if name not in (*RIVALS, "raft")])
def test_each_method_makes_the_updates_that_define_it(text_model, method):
    trainer = trainer_for(text_model, method=method)
    seen = spy_on_updates(trainer)
    trainer.iterate(), trainer.iterate()
    assert len(seen) == trainer.counts.updates == (2 if method in ("on_policy", "grpo", "rtpg") else 6)
    assert (seen[-1][1] is not None) == (method in ("per", "freshper_is", "rtpg"))
    first, last = ([id(episode.tokens) for episode in seen[n][0]] for n in (len(seen) // 2, -1))
    assert (first == last) == (method in ("on_policy", "grpo", "epochs", "rtpg"))
    assert trainer.counts.row()["episodes_trained"] == sum(len(batch) for batch, _ in seen)
    assert trainer.counts.row()["tokens_trained"] == sum(
        e.is_action.sum() for batch, _ in seen for e in batch
    )
    if method in ("uniform", "recency"):
        chances = trainer.parts.method.buffer.probabilities(step=6)
        older = np.exp(-0.6 * 3 / 30) if method == "recency" else 1
        assert chances / chances[-1] == pytest.approx([older] * 8 + [1] * 8)


@pytest.mark.parametrize(("unit", "age"), [("updates", 3), ("iterations", 1)])
def test_age_is_counted_in_the_chosen_unit(text_model, unit, age):
    trainer = trainer_for(text_model, method="recency", tau=2, alpha=1, age_unit=unit)
    trainer.iterate(), trainer.iterate()
    chances = trainer.parts.method.buffer.probabilities(step=6)
    assert chances[0] / chances[-1] == pytest.approx(np.exp(-age / 2))


def test_replay_returns_stored_records_whole_and_by_priority(vision_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_setting(tmp_path, "lottery", "support:Lottery", {"max_turns": 2})
    trainer = trainer_for(vision_model, env="lottery", method="per", replay_updates=20, kl_loss=0.1)
    seen = spy_on_updates(trainer)
    trainer.iterate()

    def record(episode):
        return repr({k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in vars(episode).items()})

    stored = seen[0][0]
    assert len({episode.images for episode in stored}) == len({episode.score for episode in stored}) == 8
    drawn = Counter(record(episode) for batch, _ in seen[1:] for episode in batch)
    assert drawn.keys() <= set(map(record, stored))
    chances = np.array([(episode.score + 1e-6) ** 0.6 for episode in stored])
    assert [drawn[record(e)] / 160 for e in stored] == pytest.approx(chances / chances.sum(), abs=0.035)
    batch, weights = seen[1]
    expected = np.array([(episode.score + 1e-6) ** (-0.6 * 0.4) for episode in batch])
    assert weights == pytest.approx(expected / expected.max())


def test_whitening_over_the_replayed_batch_is_an_option(text_model):
    trainer = trainer_for(text_model, batch_size=32, whiten_replay=True, advantage_clip=100)
    seen = spy_on_updates(trainer)
    trainer.iterate()
    advantages = np.concatenate([episode.advantages for episode in seen[-1][0]])
    assert (advantages.mean(), advantages.std()) == pytest.approx((0, 1), abs=1e-5)


def test_base_priorities():
    episode = trajectory(replies=[(1, 2)], rewards=[-2.15], score=-2.0, advantages=np.float32([-0.5, 0.25]))
    seen = PolicyOutput(episode.logprobs, episode.logprobs, values=np.float32([1]))
    specs = [
        spec_for("any", backbone="ppo", priority=kind) for kind in ("reward", "advantage", "td", "constant")
    ]
    assert [spec.parts().method.priority(episode, seen) for spec in specs] == pytest.approx(
        [2, 0.375, 3.15, 1]
    )


def test_methods_share_a_seeds_problems(text_model):
    played = []
    for method in ("per", "on_policy"):
        trainer = trainer_for(text_model, method=method)
        updates = spy_on_updates(trainer)
        trainer.iterate(), trainer.iterate()
        played.append(updates[len(updates) // 2][0])
    assert [e.problem for e in played[0]] == [e.problem for e in played[1]]
    assert Counter(Counter(episode.problem for episode in played[0]).values()) == {2: 4}
    assert [{(e.version, e.id // 8) for e in batch} for batch in played] == [{(3, 1)}, {(1, 1)}]


def test_a_broken_weight_sync_stops_the_run(text_model):
    trainer = trainer_for(text_model, learning_rate=0.05, dtype="bfloat16")  # in float32 both share one copy
    trainer.engines.collector.sampler.load_weights = lambda _: None
    trainer.iterate()
    with pytest.raises(UserError, match="weight sync is broken"):
        trainer.iterate()


def test_a_vision_run_leaves_the_documented_files(vision_model, tmp_path):
    folder = train(tmp_path, spec_for(vision_model, env="frozenlake_vlm", iterations=3))
    rows = metrics(folder)
    assert [(r["iteration"], r["episodes"], r["updates"]) for r in rows] == [
        (i, 8 * i, 3 * i) for i in range(4)
    ]
    assert ["eval_success" in row for row in rows] == [True, False, True, True]
    assert max(row["logprob_gap"] for row in rows) < 1e-4
    assert json.loads((folder / "result.json").read_text())["final_score"] == rows[-1]["eval_score"]
    sample = json.loads((folder / "episodes/final.jsonl").read_text().splitlines()[0])
    assert (
        "frozen lake" in sample["turns"][0]["text"] and (folder / "episodes" / sample["images"][0]).exists()
    )
    provenance = json.loads((folder / "provenance.json").read_text())
    assert len(provenance["fingerprints"]["model"]) == 64 and "torch" in provenance["starts"][0]["packages"]
    assert ModelSource(folder / "policy").vision is not None


@pytest.mark.parametrize(("episodes", "last"), [(4, 7), (8, 14)])
def test_the_last_evaluation_can_cover_every_test_problem_equally(text_model, tmp_path, episodes, last):
    for split, count in {"train": 3, "test": 7}.items():
        rows = "".join(f"{split} {n},{n}\n" for n in range(count))
        (tmp_path / f"{split}.csv").write_text(f"question,answer\n{rows}")
    keys = {"data": str(tmp_path), "iterations": 1, "eval_episodes": episodes, "final_eval": "whole"}
    first, final = metrics(train(tmp_path / "run", spec_for(text_model, "gsm8k", "on_policy", **keys)))
    assert (first["eval_episodes"], final["eval_episodes"], final["eval_problems"]) == (episodes, last, 7)
