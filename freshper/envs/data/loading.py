"""From a source to its splits, once per process."""

from functools import cache

from freshper.config.schema import imported
from freshper.envs.data.problem import Problem
from freshper.envs.data.sources import Generated, Source
from freshper.envs.data.splits import Splits


def read(source: Source) -> list[Problem]:
    assert isinstance(source, Generated)
    return list(imported(source.generator)())


@cache
def load(source: Source, held_out: float) -> Splits:
    splits = Splits(read(source), None, held_out)
    splits.carve_validation()
    return splits
