"""Builders that several test folders share."""

import json
import os
import signal
import subprocess
import sys
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from freshper.config.resolve import resolve
from freshper.envs import Env, Observation, Rules, Step
from freshper.learner.learner import Objective
from freshper.objectives import Clip, TokenBatch
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.rollout.sampler import generate
from freshper.runs.episode_log import read_episodes, read_uses
from freshper.runs.folder import RunFolder
from freshper.seeds import Stream, seeds
from freshper.testing import CoinToss
from freshper.training.problems import training_tasks
from freshper.training.train import train as train_in
from freshper.training.trainer import Trainer
from freshper.trajectory import Stop, Trajectory

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
SHORT = {"iterations": 4, "batch_size": 8, "eval_episodes": 8, "eval_every": 2, "warmup_iterations": 1}
RIVALS = ("repo", "exgrpo", "dots", "ssr", "spear", "dapo", "rollout_replay")
STALE_LOSSES = ("clip", "decoupled", "masked", "cispo", "topr", "gspo", "vespo")
SAVER = "examples.saver:Saver"
WAYS_TO_TRAIN = {
    "grpo": {"method": "epochs", "backbone": "grpo"},
    "ppo": {"method": "per", "backbone": "ppo", "priority": "td", "td_steps": 2, "final_alpha": 0},
    "fifo": {"method": "fifo", "replay_ratio": 1.5, "positive_bias": 0.25},
    "rtpg": {"method": "rtpg", "window": 3},
    "freshper_auto": {"method": "freshper_auto"},
    "saver": {"method": SAVER, "replay_updates": 2},
    "a user's": {
        "method": "own_parts:Rehearse",
        "loss": "own_parts:Proximal",
        "backbone": "own_parts:Running",
    },
}


def spec_for(model, env="frozenlake", method="freshper", seed=0, **keys):
    return resolve(env, method, "mini", seed, SHORT | {"model": str(model)} | keys)


def train(folder, spec):
    train_in(spec, RunFolder(folder))
    return folder


def stop_during(iteration, folder, spec):
    real = Trainer.iterate

    def interrupted(self):
        if self.counts.iteration + 1 == iteration:
            os.kill(os.getpid(), signal.SIGTERM)
            os.kill(os.getpid(), signal.SIGTERM)  # SLURM may send it twice
        return real(self)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setattr(Trainer, "iterate", interrupted)
        train(folder, spec)
    assert not (folder / "result.json").exists()


def metrics(folder):
    """A run's rows, without the keys that a clock or an allocator decides."""
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [{k: v for k, v in row.items() if not k.startswith(("time_", "memory_"))} for row in rows]


def assert_same_run(first, second):
    assert metrics(first) == metrics(second)
    ours, theirs = (
        [path.read_text() for path in folder.glob("staleness.json")] for folder in (first, second)
    )
    assert ours == theirs
    ours, theirs = (load_file(folder / "policy/model.safetensors") for folder in (first, second))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    for read in (read_episodes, read_uses):
        assert read(first).to_pylist() == read(second).to_pylist()
    assert_log_agrees(first)


def assert_log_agrees(folder):
    """Recompute a finished run's metrics from its whole log, which is read without freshper."""
    import pandas as pd

    episodes, uses = (pd.read_parquet(folder / "log" / table) for table in ("episodes", "uses"))
    trained, rows = episodes[episodes.kind == "train"], metrics(folder)
    assert trained.episode.tolist() == list(range(rows[-1]["episodes"]))
    assert uses["update"].unique().tolist() == list(range(1, rows[-1]["updates"] + 1))
    by_id = trained.set_index("episode")
    assert uses.success.tolist() == by_id.success[uses.episode].tolist()
    uses["tokens"] = by_id.tokens[uses.episode].to_numpy()

    for row in rows:
        now = row["iteration"]
        played, used = trained[trained.iteration <= now], uses[uses.iteration <= now]
        found = {"episodes": len(played), "tokens": played.tokens.sum(), "updates": used["update"].nunique()}
        found |= {"episodes_trained": len(used), "tokens_trained": used.tokens.sum()}
        found["episodes_replayed"] = used.is_replay.sum()
        replays = used[used.is_replay & (used.iteration == now)]
        if len(replays):
            found |= {"replay_age": replays.age.mean(), "replay_kl": replays.drift.mean()}
            found["replay_checksum"] = zlib.crc32(replays.episode.to_numpy(np.int64).tobytes())
        for (kind, test_set), part in episodes[episodes.iteration == now].groupby(
            ["kind", episodes.test_set.fillna("")]
        ):
            prefix = f"eval_{test_set}/" if test_set else f"{kind}_"
            if "validation_success" in row and not test_set and part.split.nunique() > 1:
                found["validation_score"] = part.score[part.split == "validation"].mean()
                part = part[part.split == "test"]
            found |= {f"{prefix}success": part.success.mean(), f"{prefix}score": part.score.mean()}
            if kind == "eval":
                found[f"{prefix}episodes"] = len(part)
        assert found.keys() >= row.keys() & {"train_score", "eval_score", "replay_age"}
        assert found.pop("replay_checksum", None) == row.get("replay_checksum")
        assert found == pytest.approx({name: row[name] for name in found}, rel=1e-4, abs=1e-6), now


def trainer_for(model, **keys):
    return Trainer(spec_for(model, **keys), ModelSource(model), Ranks())


def replies_to(sampler, requests):
    with sampler.running_batch(len(requests)) as batch:
        return generate(batch, requests)


def first_tasks(spec):
    problems = seeds(Stream.PROBLEMS, spec.seed, 1, count=spec.batch_size // spec.group_size)
    return training_tasks(spec.seed, 1, problems, spec.group_size)


def clipped_ratio(ratio_clip, kl_loss=0.0, entropy_bonus=0.0, value_loss=0.0):
    return Objective(Clip(ratio_clip=ratio_clip), kl_loss, entropy_bonus, value_loss)


def token_batch(logprobs, behaviour_logprobs, advantages):
    """One episode with one reply."""
    fields = {"logprobs": np.float32(behaviour_logprobs), "advantages": np.float32(advantages)}
    return TokenBatch([trajectory(replies=[(7,) * len(logprobs)], **fields)], logprobs, 0 * logprobs)


def spy_on_updates(trainer):
    seen, step = [], trainer.engines.learner.step

    def recording(batch, loss, rate, weights=None, *rest, **more):
        seen.append((list(batch), weights))
        return step(batch, loss, rate, weights, *rest, **more)

    trainer.engines.learner.step = recording
    return seen


def command(*words, cwd=None, ok=True, timeout=900, **options):
    """Run one of this environment's programs, and return all that it printed."""
    done = subprocess.run(
        [BIN / words[0], *map(str, words[1:])],
        cwd=cwd,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=timeout,
        **options,
    )
    assert (done.returncode == 0) == ok, done.stdout
    return done.stdout


def assignments(keys):
    return [f"{key}={value}" for key, value in keys.items()]


def trajectory(prompt=(10, 11), replies=((7,),), rewards=None, **fields):
    """Replies with one prompt token between them."""
    tokens, is_action = list(prompt), [False] * len(prompt)
    for number, reply in enumerate(replies):
        tokens += [9] * bool(number) + list(reply)
        is_action += [False] * bool(number) + [True] * len(reply)
    rewards = np.array([0] * len(replies) if rewards is None else rewards, np.float32)
    defaults = {"logprobs": np.zeros(sum(is_action), np.float32), "score": float(rewards.sum())}
    return Trajectory(
        np.array(tokens, np.int32),
        np.array(is_action),
        rewards=rewards,
        success=False,
        stop=Stop.FINISHED,
        **defaults | fields,
    )


def noise_picture(seed, size=(56, 84)):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(*size, 3), dtype=np.uint8))


class Lottery(Env):
    """Every episode has its own text, pictures and reward, whatever the policy says."""

    rules_type = Rules
    shows_images = True

    def start(self, seed, split):
        self.seed = seed
        return Observation(f"ticket {seed}", (noise_picture(seed, (28, 56)),))

    def act(self, reply):
        picture = noise_picture(self.seed + 1, (28, 28))
        return Step(Observation("again", (picture,)), reward=(self.seed % 1000 / 500) ** 3)


class PictureToss(CoinToss):
    shows_images = True

    def start(self, seed, split):
        return Observation(super().start(seed, split).text, (noise_picture(seed, (28, 28)),))


def write_setting(project, name, environment, rules):
    (project / "envs").mkdir(exist_ok=True)
    (project / f"envs/{name}.yaml").write_text(json.dumps({"environment": environment, "rules": rules}))


def figure_text(figure):
    """A figure's titles and caption, on one line."""
    return " ".join(" ".join(text.get_text() for text in figure.texts).split())


def wait_for(condition, process, pause=0.005):
    while not condition():
        assert process.poll() is None, "the process ended early"
        time.sleep(pause)


def ids(episodes):
    return [episode.id for episode in episodes]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
