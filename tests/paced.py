"""Environments with a pace of their own, and the checks of `env_threads` that both samplers must pass."""

import random
import threading
import time

import numpy as np

from freshper.envs.frozenlake import FrozenLake
from freshper.rollout.collector import Collector
from freshper.training.problems import evaluation_tasks

EPISODES = 12
PATIENCE = 60  # only a failing test waits this long


class Jittery(FrozenLake):
    """Its delays differ from run to run."""

    def start(self, seed, split):
        time.sleep(random.SystemRandom().random() ** 3 / 100)
        return super().start(seed, split)

    def act(self, reply):
        time.sleep(random.SystemRandom().random() ** 3 / 100)
        return super().act(reply)


class InLockStep(FrozenLake):
    needs_lock_step = True


class Blocking(FrozenLake):
    """Problem 0 does not start, and problem 1 does not move, until all the others are over."""

    others: threading.Semaphore
    released: threading.Event

    def reset(self, seed=0, split="train"):
        self.seed = seed
        if seed == 0:
            assert all(self.others.acquire(timeout=PATIENCE) for _ in range(EPISODES - 2))
            self.released.set()
        return super().reset(seed, split)

    def step(self, reply):
        assert self.seed != 1 or self.released.wait(PATIENCE)
        step = super().step(reply)
        if self.seed > 1 and not self.turns_left:
            self.others.release()
        return step


def varied(collector, environment, **keys):
    spec = collector.spec.model_copy(update={"environment": f"paced:{environment}"} | keys)
    return Collector(spec, collector.chat, collector.sampler)


def assert_same_episodes(first, second):
    for one, other in zip(first, second, strict=True):
        assert (one.tokens.tolist(), one.rewards.tolist()) == (other.tokens.tolist(), other.rewards.tolist())
        assert (one.images, one.stop, one.measures) == (other.images, other.stop, other.measures)
        np.testing.assert_allclose(one.logprobs, other.logprobs, atol=2e-4)


def check_threads(collector):
    """Against lock-step. There are more episodes than places, so later ones take the places of earlier."""
    tasks = evaluation_tasks("train", EPISODES, seed=0)
    expected = varied(collector, "InLockStep").play(tasks)
    assert_same_episodes(varied(collector, "Jittery", parallel_episodes=5).play(tasks), expected)
    assert len({len(episode.rewards) for episode in expected}) > 1
    for threads in (2, 8):
        jittery = varied(collector, "Jittery", env_threads=threads, parallel_episodes=7)
        assert_same_episodes(jittery.play(tasks), expected)
    Blocking.others, Blocking.released = threading.Semaphore(0), threading.Event()
    blocking = varied(collector, "Blocking", env_threads=3, parallel_episodes=5)
    assert_same_episodes(blocking.play(tasks), expected)
