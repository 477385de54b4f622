"""A run's problems: the checks on its data, and the stream that every method of a seed trains on."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from freshper.config.spec import RunSpec
from freshper.data.loading import overlap
from freshper.envs import env_factory
from freshper.envs.base import Split
from freshper.envs.maths import Maths
from freshper.envs.questions import Questions
from freshper.errors import UserError
from freshper.grading import is_readable
from freshper.seeds import Stream, seeds

log = logging.getLogger(__name__)


class Usable:
    """The problems that remain where `skip_unusable` has left out some that the model cannot be shown."""

    def __init__(self, kept: Mapping[tuple[Split, str | None], Sequence[int]] | None = None) -> None:
        self._kept = kept or {}

    def seed(self, number: int, split: Split, test_set: str | None = None) -> int:
        """The environment's seed for the usable problem of this number."""
        kept = self._kept.get((split, test_set))
        return kept[number % len(kept)] if kept else number

    def count(self, spec: RunSpec, split: Split, test_set: str | None = None) -> int | None:
        kept = self._kept.get((split, test_set))
        return len(kept) if kept else env_factory(spec, test_set)().count_problems(split)


EVERY_PROBLEM = Usable()


def check_problems(spec: RunSpec) -> None:
    """Refuse to evaluate on what is trained on, and say which rows are skipped or hard to grade."""
    env = env_factory(spec)()
    if not isinstance(env, Questions):
        return
    training = env.data.splits.all_training
    if overlap(env.problems("test"), training):
        raise UserError(
            f"{training[0].place}: the data has only this problem, so it would be tested on as well as "
            "trained on. Add more. Rows that differ only in their system message are one problem."
        )
    if (spec.eval_split == "validation" or spec.keep_best) and overlap(
        env.problems("validation"), env.problems("train")
    ):
        raise UserError(
            f"{training[0].place}: no problem but this is left for training and validation. Add more."
        )
    for note in notes_on(env):
        log.warning("Warning: %s", note)
    for name in spec.test_sets:
        tested = env_factory(spec, name)()
        assert isinstance(tested, Questions)
        problems = tested.problems("test")
        if leaks := overlap(problems, training):
            raise UserError(
                f"test_sets.{name}: {len(leaks):,} of its {len(problems):,} problems are also in the "
                f"training data, such as {leaks[0][0].place} ({leaks[0][1].place}). Remove them from one "
                "side, or remove this test set."
            )
        for note in notes_on(tested) if tested.data is not env.data else []:
            log.warning("Warning: test_sets.%s: %s", name, note)


def notes_on(env: Questions[Any]) -> list[str]:
    """The rows that were skipped, and the references that the grader of maths cannot read."""
    rows = env.data.rows
    if not isinstance(env, Maths) or env.layout.reward_takes:
        return env.data.notes
    readable = {answers: any(map(is_readable, answers)) for answers in {row.answers for row in rows}}
    if not (unreadable := [row for row in rows if not readable[row.answers]]):
        return env.data.notes
    return [
        *env.data.notes,
        f"The grader cannot read {len(unreadable):,} of {len(rows):,} references, so only their own text "
        f"scores. The first is {unreadable[0].answers[0]!r:.80}, at {unreadable[0].place}.",
    ]


class ProblemStream:
    """Problems drawn anew or, with `problem_pool`, shuffled passes over a pool. It has no state to save."""

    def __init__(self, spec: RunSpec, usable: Usable = EVERY_PROBLEM) -> None:
        self._spec, self._usable = spec, usable
        self._pass: tuple[int, np.ndarray] | None = None

    def take(self, count: int, iteration: int, in_iteration: int, in_run: int) -> list[int]:
        """The problems that follow the `in_iteration` of this iteration and the `in_run` of the whole run."""
        if self._spec.problem_pool is None:
            drawn = seeds(Stream.PROBLEMS, self._spec.seed, iteration, count=in_iteration + count)
            numbers = drawn[in_iteration:]
        else:
            places = (divmod(place, len(self._pool)) for place in range(in_run, in_run + count))
            numbers = [int(self._shuffled(number)[place]) for number, place in places]
        return [self._usable.seed(number, "train") for number in numbers]

    def _shuffled(self, number: int) -> np.ndarray:
        if self._pass is None or self._pass[0] != number:
            self._pass = number, self._random(1 + number).permutation(self._pool)
        return self._pass[1]

    @cached_property
    def _pool(self) -> np.ndarray:
        # Data is indexed modulo its length, so larger numbers would put a row in the pool twice.
        wanted = self._spec.problem_pool or 0
        known = self._usable.count(self._spec, "train") or 2**31
        if known < wanted:
            log.warning(
                "Warning: problem_pool is %d, but the pool is all %d training problems.", wanted, known
            )
        return self._random(0).choice(known, min(wanted, known), replace=False)

    def _random(self, use: int) -> np.random.Generator:
        return np.random.default_rng([Stream.POOL, self._spec.seed, use])
