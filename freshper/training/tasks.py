"""Which problems are played, with which random numbers. Each use has a stream of its own."""

import math
from enum import IntEnum

import numpy as np

from freshper.config.resolve import env_factory
from freshper.config.spec import RunSpec
from freshper.envs.base import Split
from freshper.rollout.collector import Task


class Stream(IntEnum):
    PROBLEMS = 1
    TOKENS = 2
    REPLAY = 3
    EVALUATION = 4
    WARM_START = 5


def seeds(stream: Stream, *key: int, count: int = 1) -> list[int]:
    """A function of its arguments alone, so a resumed run needs no saved generator."""
    return np.random.default_rng([stream, *key]).integers(2**31, size=count).tolist()


def training_tasks(spec: RunSpec, iteration: int) -> list[Task]:
    problems = seeds(Stream.PROBLEMS, spec.seed, iteration, count=spec.batch_size // spec.group_size)
    return [
        Task(problems[index // spec.group_size], "train", seed, group=index // spec.group_size)
        for index, seed in enumerate(seeds(Stream.TOKENS, spec.seed, iteration, count=spec.batch_size))
    ]


def evaluation_tasks(split: Split, episodes: int, seed: int) -> list[Task]:
    """The same problems for every run, and the same random numbers for every run of a seed."""
    numbered = enumerate(seeds(Stream.EVALUATION, seed, count=episodes))
    return [Task(problem, split, tokens) for problem, tokens in numbered]


def final_episodes(spec: RunSpec) -> int:
    """How many episodes the last evaluation has. Over a whole split, every problem comes equally often."""
    problems = env_factory(spec)().count_problems(spec.eval_split) if spec.final_eval == "whole" else None
    return math.ceil(spec.eval_episodes / problems) * problems if problems else spec.eval_episodes
