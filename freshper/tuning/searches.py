"""Expands a tuned study into searches. A search is one method's trials in one setting, and their winner."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

from freshper.config.resolve import Values
from freshper.config.spec import RunSpec
from freshper.config.study import Study, method_name
from freshper.errors import UserError
from freshper.plugins import METHODS
from freshper.swept import value_text
from freshper.tuning.design import Column, column
from freshper.tuning.tune import MORE_TRIALS, Tune, read_tune

TRIALS = "trials"
"""The folder of a study's searches, beside runs/."""


class Candidate(NamedTuple):
    values: dict[str, str]
    """The values of the tuned keys that it reads, as text."""
    spec: RunSpec
    """The spec with which it would be run if it won."""


@dataclass(frozen=True)
class Search:
    results: Path
    candidates: list[Candidate]
    tuning_seeds: list[int]
    reported_seeds: list[int]
    is_larger: bool
    """Whether it is a method's second search, with more trials."""

    @property
    def spec(self) -> RunSpec:
        """The first candidate's spec, for the values that all share."""
        return self.candidates[0].spec

    @property
    def folder(self) -> Path:
        """Its name does not depend on the winner, so Snakemake can count and name every job beforehand."""
        arm = method_name(self.spec.method)
        if self.is_larger:
            arm += f"-{MORE_TRIALS}_{len(self.candidates)}"
        return self.results / TRIALS / self.spec.env / arm

    def trials(self) -> dict[Path, RunSpec]:
        """Return the runs of all trials. They play no test problem, not even those of further test sets."""
        runs = {}
        for number, candidate in enumerate(self.candidates, 1):
            spec = candidate.spec.model_copy(update={"eval_split": "validation", "test_sets": {}})
            for seed in self.tuning_seeds:
                runs[trial_folder(self.folder, spec.method, number, seed)] = spec.with_seed(seed)
        return runs

    def winning_spec(self, winner: int) -> RunSpec:
        """Return the spec of the reported runs, but for their seeds, if the trial of this number wins."""
        swept = {MORE_TRIALS: len(self.candidates)} if self.is_larger else {}
        return self.candidates[winner - 1].spec.model_copy(update={"swept": swept})

    def runs(self, winner: int) -> dict[Path, RunSpec]:
        """Return the reported runs, if the trial of this number wins."""
        spec = self.winning_spec(winner)
        return {
            runs_folder(self.folder) / f"seed{seed}": spec.with_seed(seed) for seed in self.reported_seeds
        }


def trial_folder(search: Path, method: str, number: int, seed: int) -> Path:
    """Return the folder of one run of a trial. A method's two searches share their first trials."""
    return search.with_name(method_name(method)) / f"trial{number:02}-seed{seed}"


def runs_folder(search: Path) -> Path:
    """Return the folder that holds the reported runs of a search's winner."""
    return search.parents[2] / "runs" / search.parent.name / search.name


def search_folder(run: Path) -> Path:
    """Return the folder of the search that a trial belongs to, or that would choose a reported run."""
    return run.parents[3] / TRIALS / run.parents[1].name / run.parent.name


def as_tuned(spec: RunSpec, values: Mapping[str, str]) -> RunSpec:
    """Return the spec with its tuned keys marked as swept, so that another arm may differ from it in them."""
    swept = dict(values)
    pool = METHODS.load(spec.method).defaults.get("problem_pool")
    if pool:  # a method's `auto` follows the tuned group_size
        swept["problem_pool"] = pool
    return spec.model_copy(update={"swept": swept})


def planned_runs(study: Study) -> dict[Path, RunSpec]:
    """Return the runs of any study. If it is tuned, each search's first trial stands in for its winner."""
    if not study.grid.tune:
        return study.runs()
    runs: dict[Path, RunSpec] = {}
    for search in searches_of(study):
        runs |= search.trials() | search.runs(1)
    return runs


def searches_of(study: Study) -> list[Search]:
    """Return a study's searches, of which an untuned one has none."""
    if not study.grid.tune:
        return []
    tune = read_tune(study)
    envs, methods = list(dict.fromkeys(study.grid.envs)), study.grid.all_methods
    trials = sum(tune.more_trials.get(method, tune.trials) for method in methods)
    study.check_size(len(envs) * (trials * len(tune.seeds) + len(methods) * len(study.grid.seeds)))

    _check_values(study, tune, tune.space, "space", list(dict.fromkeys([*methods, *METHODS.built_in])))
    for method, space in tune.per_method.items():
        if method in methods:
            _check_values(study, tune, space, f"per_method.{method}", [method])

    budgets = [(method, tune.trials) for method in methods]
    budgets += [(method, count) for method, count in tune.more_trials.items() if method in methods]
    searches = [plan_search(study, tune, env, method, count) for env in envs for method, count in budgets]
    study.check_distinct(search.spec for search in searches)
    return searches


def plan_search(study: Study, tune: Tune, env: str, method: str, trials: int) -> Search:
    source = f"{study.source} ({env})"
    pool = str(study.keys_given(env).get("problem_pool")).strip().lower()
    if pool == "auto" and len(tune.space["group_size"]) > 1:
        raise UserError(f"{source}: problem_pool: auto would follow group_size. Give a number.")
    candidates = list(islice(_candidates(study, tune, env, method, rows=4 * trials + 24), trials))
    if len(candidates) < trials:
        raise UserError(
            f"{source}: tune: {method} has only {len(candidates)} different trials that it can run, and not "
            f"{trials}. Give more values of the keys that it reads, or fewer trials."
        )
    return Search(study.results, candidates, tune.seeds, study.grid.seeds, is_larger=trials > tune.trials)


def fixed_values(study: Study) -> Values:
    """Return what a tuned study's sweep holds fixed, which is at most its one τ."""
    return {key: values[0] for key, values in study.grid.whole_sweep.items()}


def _candidates(study: Study, tune: Tune, env: str, method: str, rows: int) -> Iterator[Candidate]:
    """Yield the distinct trials that the method can run, from the first `rows` rows of the design."""
    space = tune.space_of(method)

    def spec_at(indices: Mapping[str, int]) -> RunSpec:
        values = {key: space[key][index] for key, index in indices.items()}
        return study.spec(env, method, fixed_values(study) | values)

    @cache
    def can_take(key: str, index: int) -> bool:
        try:
            spec_at({key: index})
        except UserError:
            return False
        return True

    def least_tried(key: str) -> int:
        indices = sorted(range(len(space[key])), key=lambda index: (tried[key, index], -index))
        return next((index for index in indices if can_take(key, index)), indices[0])

    # A shared key has the same column for every method. A method's own are fitted to the keys that it reads.
    columns: dict[str, Column] = {}
    read_untuned = spec_at({}).keys_read()
    for key in space:
        earlier = [columns[other] for other in columns if key in tune.space or other in read_untuned]
        columns[key] = column(len(space[key]), tuple(earlier))

    tried: Counter[tuple[str, int]] = Counter()
    seen = []
    for row in range(rows):
        indices = {key: columns[key][row] for key in space}
        try:
            spec = spec_at(indices)
        except UserError:
            indices |= {key: least_tried(key) for key, index in indices.items() if not can_take(key, index)}
            try:
                spec = spec_at(indices)
            except UserError:
                if all(can_take(key, index) for key, index in indices.items()):
                    continue  # these values only exclude one another
                raise
        read = spec.keys_read()
        values = {key: value_text(read[key]) for key in space if key in read}
        if values not in seen:
            seen.append(values)
            tried.update(indices.items())
            yield Candidate(values, spec)


def _check_values(
    study: Study, tune: Tune, space: Mapping[str, list[object]], place: str, methods: list[str]
) -> None:
    """Refuse a value that none of these methods takes, or it would pass for one that some cannot take."""
    # A value is tried alone, and then beside each other value, since it may need one of those.
    companions: list[Values] = [{}]
    companions += [{key: value} for key, values in tune.space_of(methods[0]).items() for value in values]

    def check(key: str, value: object) -> None:
        errors = []
        for companion, method in product(companions, methods):
            try:
                spec = study.spec(study.grid.envs[0], method, fixed_values(study) | companion | {key: value})
            except UserError as error:
                errors.append(error)
            else:
                if key in spec.keys_read():
                    return
        if errors:
            raise errors[0]
        raise UserError(f"{study.source}: tune.{place}: {key} would change no run. Remove it.")

    for key, values in space.items():
        for value in values:
            check(key, value)
