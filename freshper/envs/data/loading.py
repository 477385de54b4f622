"""From a source to its splits, once per process."""

import logging
from functools import cache
from pathlib import Path

from freshper.envs.data.cache import stamp
from freshper.envs.data.layout import Layout
from freshper.envs.data.problem import Problem
from freshper.envs.data.reading import read
from freshper.envs.data.sources import Files, Hub, Source
from freshper.envs.data.splits import Splits, divided
from freshper.envs.sharing import one_at_a_time
from freshper.errors import UserError

logger = logging.getLogger(__name__)


def load(source: Source, layout: Layout, held_out: float | None) -> Splits:
    files = (source.train, source.test) if isinstance(source, Files) else (source,)
    return _load(source, layout, held_out, tuple(stamp(file) for file in files if isinstance(file, Path)))


@one_at_a_time
@cache
def _load(source: Source, layout: Layout, held_out: float | None, _stamps: object) -> Splits:
    train, test = read(source, layout)
    if held_out is None:  # a named test set
        return Splits([], test or train)
    if test:
        train = _without_test_problems(train, test, editable=not isinstance(source, Hub))
    else:
        train, test = divided(train, held_out)
        if train is test:
            logger.warning("The data has one problem, so it is tested on as well as trained on. Add more.")
    return Splits(train, test)


def _without_test_problems(train: list[Problem], test: list[Problem], editable: bool) -> list[Problem]:
    tested = {problem.identity: problem for problem in test}
    leaks = [problem for problem in train if problem.identity in tested]
    if leaks:
        fault = (
            f"{leaks[0].place}: this training problem is also a test problem "
            f"({tested[leaks[0].identity].place}); the overlap is {len(leaks)} of {len(train)} training rows."
        )
        if editable or len(leaks) == len(train):
            raise UserError(f"{fault} Remove them from one side, or give a single file and it will be split.")
        logger.warning("%s They are left out of training.", fault)
    return [problem for problem in train if problem.identity not in tested]
