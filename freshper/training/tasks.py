"""Which problems are played, with which random numbers."""

from collections.abc import Sequence

from freshper.envs.base import Split
from freshper.rollout.collector import Task
from freshper.seeds import Stream, seeds
from freshper.training.problems import EVERY_PROBLEM, Usable


def training_tasks(
    seed: int, iteration: int, problems: Sequence[int], group_size: int, played: int = 0, groups: int = 0
) -> list[Task]:
    """They follow the `played` episodes and the `groups` that the iteration has had so far."""
    tokens = seeds(Stream.TOKENS, seed, iteration, count=played + len(problems) * group_size)[played:]
    return [
        Task(int(problems[index // group_size]), "train", own, groups + index // group_size)
        for index, own in enumerate(tokens)
    ]


def evaluation_tasks(
    split: Split,
    problems: int,
    seed: int,
    samples: int = 1,
    usable: Usable = EVERY_PROBLEM,
    test_set: str | None = None,
) -> list[Task]:
    """The same problems for every run, and the same random numbers for every run of a seed."""
    numbered = enumerate(seeds(Stream.EVALUATION, seed, count=problems * samples))
    return [
        Task(usable.seed(number // samples, split, test_set), split, tokens, test_set=test_set)
        for number, tokens in numbered
    ]
