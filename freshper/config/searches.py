"""One method's trials in one setting, and the runs that they and their winner stand for."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice, product, starmap
from pathlib import Path
from typing import NamedTuple

from freshper.config.design import Column, column
from freshper.config.resolve import Values
from freshper.config.run_names import method_name
from freshper.config.spec import RunSpec
from freshper.config.tune import MORE_TRIALS, Tune
from freshper.errors import UserError
from freshper.plugins import METHODS
from freshper.swept import value_text

TRIALS = "trials"
SpecWith = Callable[[Values], RunSpec]


class Candidate(NamedTuple):
    values: dict[str, str]
    """Of the tuned keys that it reads."""
    spec: RunSpec
    """As it would be run if it won."""


@dataclass(frozen=True)
class TrialSearch:
    results: Path
    candidates: list[Candidate]
    tuning_seeds: list[int]
    reported_seeds: list[int]
    is_larger: bool

    @property
    def spec(self) -> RunSpec:
        """For what all candidates share."""
        return self.candidates[0].spec

    @property
    def folder(self) -> Path:
        """Its name is known before the winner is, so Snakemake can count and name every job."""
        arm = method_name(self.spec.method) + f"-{MORE_TRIALS}_{len(self.candidates)}" * self.is_larger
        return self.results / TRIALS / self.spec.env / arm

    def trials(self) -> dict[Path, RunSpec]:
        """A further test set is left out, since it too is played on its test split."""
        blind = {"eval_split": "validation", "test_sets": {}}
        return {
            trial_folder(self.folder, spec.method, number, seed): spec.model_copy(
                update=blind | {"seed": seed}
            )
            for number, (_, spec) in enumerate(self.candidates, 1)
            for seed in self.tuning_seeds
        }

    def runs(self, winner: int) -> dict[Path, RunSpec]:
        """The reported ones, if the trial of this number wins."""
        swept = {MORE_TRIALS: len(self.candidates)} if self.is_larger else {}
        spec = self.candidates[winner - 1].spec
        return {
            runs_folder(self.folder) / f"seed{seed}": spec.model_copy(update={"seed": seed, "swept": swept})
            for seed in self.reported_seeds
        }


def trial_folder(search: Path, method: str, number: int, seed: int) -> Path:
    """A method's two searches share their first trials."""
    return search.with_name(method_name(method)) / f"trial{number:02}-seed{seed}"


def runs_folder(search: Path) -> Path:
    return search.parents[2] / "runs" / search.parent.name / search.name


def search_folder(run: Path) -> Path:
    """The one that a trial is part of, or that chose a reported run's values, if there is one."""
    return run.parents[3] / TRIALS / run.parents[1].name / run.parent.name


def candidates(tune: Tune, method: str, count: int, spec_with: SpecWith, source: str) -> list[Candidate]:
    found = list(islice(_distinct(tune, method, spec_with, rows=4 * count + 24), count))
    if len(found) < count:
        raise UserError(
            f"{source}: tune: {method} has only {len(found)} different trials that it can run, and not "
            f"{count}. Give more values of the keys that it reads, or fewer trials."
        )
    return found


def _distinct(tune: Tune, method: str, spec_with: SpecWith, rows: int) -> Iterator[Candidate]:
    """A value that the method cannot take gives way to the one that it has tried least."""
    space, untuned = tune.keys_of(method), spec_with({})
    columns, tried, seen = _columns(tune, method, untuned), Counter[tuple[str, int]](), set()

    @cache
    def takes(key: str, place: int) -> bool:
        try:
            spec_with({key: space[key][place]})
        except UserError:
            return False
        return True

    def replacement(key: str) -> int:
        places = sorted(range(len(space[key])), key=lambda place: (tried[key, place], -place))
        return next((place for place in places if takes(key, place)), places[0])

    def spec_at(places: dict[str, int]) -> RunSpec:
        return spec_with({key: space[key][place] for key, place in places.items()})

    for row in range(rows):
        places = {key: columns[key][row] for key in space}
        try:
            spec = spec_at(places)
        except UserError:
            places = {key: place if takes(key, place) else replacement(key) for key, place in places.items()}
            try:
                spec = spec_at(places)
            except UserError:
                if not all(starmap(takes, places.items())):
                    raise
                continue  # these values exclude one another
        read = spec.keys_read()
        values = {key: value_text(read[key]) for key in space if key in read}
        if (name := repr(values)) not in seen:
            seen.add(name)
            tried.update(places.items())
            yield Candidate(values, spec)


def check_values(
    tune: Tune, methods: list[str], spec_with: Callable[[str, Values], RunSpec], source: str
) -> None:
    """Refuse a mistyped value, which would otherwise pass for one that a method cannot take."""

    def refusals(takers: list[str], key: str, value: object) -> Iterator[UserError | None]:
        """Of the value alone, and then beside each other one. A run that ignores the key has no say."""
        others = [{other: one} for other, ones in tune.keys_of(takers[0]).items() for one in ones]
        for other, method in product([{}, *others], takers):
            try:
                if key in spec_with(method, other | {key: value}).keys_read():
                    yield None
            except UserError as error:
                yield error

    places = [("space", tune.space, [*dict.fromkeys([*methods, *METHODS.built_in])])]
    places += [
        (f"per_method.{name}", own, [name]) for name, own in tune.per_method.items() if name in methods
    ]
    for place, space, takers in places:
        for key, value in ((key, value) for key, values in space.items() for value in values):
            first = None
            for refusal in refusals(takers, key, value):
                if refusal is None:
                    break
                first = first or refusal
            else:
                raise first or UserError(f"{source}: tune.{place}: {key} would change no run. Remove it.")


def _columns(tune: Tune, method: str, untuned: RunSpec) -> dict[str, Column]:
    """A shared key has the same column for every method. A method's own are fitted to those that it reads."""
    columns: dict[str, Column] = {}
    read = untuned.keys_read()
    for key, values in tune.keys_of(method).items():
        beside = [one for other, one in columns.items() if key in tune.space or other in read]
        columns[key] = column(len(values), tuple(beside))
    return columns
