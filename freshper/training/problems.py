"""The stream of training problems, which is the same for every method of a seed."""

import logging
from functools import cached_property

import numpy as np

from freshper.config.spec import RunSpec
from freshper.envs import env_factory
from freshper.seeds import Stream, seeds

log = logging.getLogger(__name__)


class ProblemStream:
    """Problems drawn anew or, with `problem_pool`, shuffled passes over a pool. It has no state to save."""

    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self._pass: tuple[int, np.ndarray] | None = None

    def take(self, count: int, iteration: int, in_iteration: int, in_run: int) -> list[int]:
        """The problems that follow the `in_iteration` of this iteration and the `in_run` of the whole run."""
        if self._spec.problem_pool is None:
            return seeds(Stream.PROBLEMS, self._spec.seed, iteration, count=in_iteration + count)[
                in_iteration:
            ]
        places = (divmod(place, len(self._pool)) for place in range(in_run, in_run + count))
        return [int(self._shuffled(number)[place]) for number, place in places]

    def _shuffled(self, number: int) -> np.ndarray:
        if self._pass is None or self._pass[0] != number:
            self._pass = number, self._random(1 + number).permutation(self._pool)
        return self._pass[1]

    @cached_property
    def _pool(self) -> np.ndarray:
        # Data is indexed modulo its length, so larger numbers would put a problem in the pool twice.
        wanted, known = (
            self._spec.problem_pool or 0,
            env_factory(self._spec)().count_problems("train") or 2**31,
        )
        if known < wanted:
            log.warning(
                "Warning: problem_pool is %d, but the pool is all %d training problems.", wanted, known
            )
        return self._random(0).choice(known, min(wanted, known), replace=False)

    def _random(self, use: int) -> np.random.Generator:
        return np.random.default_rng([Stream.POOL, self._spec.seed, use])
