"""Which problems are played, with which random numbers."""

import math
from collections.abc import Sequence

from freshper.config.spec import RunSpec
from freshper.envs import env_factory
from freshper.envs.base import Split
from freshper.rollout.collector import Task
from freshper.seeds import Stream, seeds


def training_tasks(
    seed: int, iteration: int, problems: Sequence[int], group_size: int, played: int = 0, groups: int = 0
) -> list[Task]:
    """They follow the `played` episodes and the `groups` that the iteration has had so far."""
    tokens = seeds(Stream.TOKENS, seed, iteration, count=played + len(problems) * group_size)[played:]
    return [
        Task(int(problems[index // group_size]), "train", own, groups + index // group_size)
        for index, own in enumerate(tokens)
    ]


def evaluation_tasks(split: Split, episodes: int, seed: int) -> list[Task]:
    """The same problems for every run, and the same random numbers for every run of a seed."""
    numbered = enumerate(seeds(Stream.EVALUATION, seed, count=episodes))
    return [Task(problem, split, tokens) for problem, tokens in numbered]


def final_episodes(spec: RunSpec) -> int:
    """How many episodes the last evaluation has. Over a whole split, every problem comes equally often."""
    problems = env_factory(spec)().count_problems(spec.eval_split) if spec.final_eval == "whole" else None
    return math.ceil(spec.eval_episodes / problems) * problems if problems else spec.eval_episodes
