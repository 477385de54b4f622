"""From a source to its splits, once per process. Here an unusable row is refused, or skipped and counted."""

from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from freshper.data.cache import stamp
from freshper.data.layout import Layout
from freshper.data.problem import Problem
from freshper.data.reading import Reading, read
from freshper.data.sources import Files, Hub, Source
from freshper.data.splits import Splits, divided
from freshper.envs.base import Split
from freshper.envs.sharing import one_at_a_time
from freshper.errors import UserError

Skip = Literal["train", "all"] | None


class Data(NamedTuple):
    rows: list[Problem]
    """The usable ones, in the source's order."""
    splits: Splits
    notes: list[str]
    """What was skipped."""


def load(source: Source, layout: Layout, held_out: float | None, skip: Skip = None) -> Data:
    """Without `held_out` the source is a named test set, of which nothing is trained on."""
    files = (source.train, source.test) if isinstance(source, Files) else (source,)
    stamps = tuple(stamp(file) for file in files if isinstance(file, Path))
    return _load(source, layout, held_out, skip, stamps)


@one_at_a_time
@cache
def _load(source: Source, layout: Layout, held_out: float | None, skip: Skip, _stamps: object) -> Data:
    train, test = read(source, layout, held_out is None)
    if leaks := overlap(train.problems, test.problems):
        leaked = {problem.identity for problem, _ in leaks}
        faults = [
            f"{problem.place}: this training problem is also a test problem ({tested.place}); the overlap is "
            f"{len(leaks):,} of {len(train.problems):,} training rows. Remove them from one side, or give a "
            "single file and it will be split."
            for problem, tested in leaks
        ]
        train = Reading([one for one in train.problems if one.identity not in leaked], train.faults + faults)
    # Nobody can mend a hub source. But if most rows fail, it is not what it was taken for.
    if isinstance(source, Hub) and len(train.faults) <= len(train.problems):
        skip = skip or "train"
    notes = skipped(test.faults, len(test.problems), "test", skip)
    notes += skipped(train.faults, len(train.problems), None, skip)
    if test.problems or held_out is None:
        splits = Splits(train.problems, test.problems)
    else:
        splits = Splits(*divided(train.problems, held_out))
    return Data(train.problems + test.problems, splits, notes)


def overlap(first: list[Problem], second: list[Problem]) -> list[tuple[Problem, Problem]]:
    """Each row of `first` whose problem is also in `second`, with the earliest such row."""
    others = {problem.identity: problem for problem in reversed(second)}
    return [(problem, others[problem.identity]) for problem in first if problem.identity in others]


def skipped(faults: list[str], usable: int, split: Split | None, skip: Skip) -> list[str]:
    """A note that counts the unusable rows, if `skip` lets them go. Otherwise an error that says how to.

    Rows of no `split` are those of the training data before anything is held out.
    """
    if not faults:
        return []
    count = f"{len(faults):,} of {len(faults) + usable:,} {f'{split} rows' if split else 'rows'}"
    if not usable:
        raise UserError(faults[0] if len(faults) == 1 else f"{faults[0]} No other row can be used either.")
    if skip == "all" or (skip and split != "test"):
        return [f"Skipped {count} as unusable. The first is {faults[0]}"]
    key = "skip_unusable=all, which makes the test set smaller" if split == "test" else "skip_unusable=train"
    raise UserError(f"{faults[0]}\n{count} cannot be used. To skip and count such rows, set {key}.")
