"""Expands a tuned study into searches. A search is one method's trials in one setting, and their winner."""

from collections import Counter
from collections.abc import Mapping
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from freshper.config import yaml_files
from freshper.config.resolve import Values
from freshper.config.spec import RunSpec
from freshper.config.study import Study, method_name
from freshper.errors import UserError
from freshper.plugins import METHODS
from freshper.swept import value_text
from freshper.tuning.design import Column, column
from freshper.tuning.records import SearchRecord, TrialRecord
from freshper.tuning.tune import MORE_TRIALS, Tune, read_tune

TRIALS = "trials"
"""The folder of a study's searches, beside runs/."""


class Search(NamedTuple):
    folder: Path
    """Its name does not depend on the winner, so Snakemake can count and name every job beforehand."""
    record: SearchRecord
    """Its record before any trial has run."""
    specs: list[RunSpec]
    """For each trial, the spec that the reported runs get if it wins."""
    reported_seeds: list[int]

    def trial(self, number: int) -> dict[Path, RunSpec]:
        """Return the runs of one trial, counted from 1. They play no test problem, of any test set."""
        keys = {"eval_split": "validation", "test_sets": {}, "swept": {}}
        spec = self.specs[number - 1].model_copy(update=keys)
        folder = self.folder.with_name(method_name(spec.method))  # a second search shares the first's trials
        return {folder / f"trial{number:02}-seed{seed}": spec.with_seed(seed) for seed in self.record.seeds}

    def trials(self) -> dict[Path, RunSpec]:
        runs: dict[Path, RunSpec] = {}
        for number in range(1, len(self.specs) + 1):
            runs |= self.trial(number)
        return runs

    def runs(self, winner: int) -> dict[Path, RunSpec]:
        """Return the reported runs, if the trial of this number wins."""
        folder, spec = runs_folder(self.folder), self.specs[winner - 1]
        return {folder / f"seed{seed}": spec.with_seed(seed) for seed in self.reported_seeds}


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

    takers = [(tune.space, list(dict.fromkeys([*methods, *METHODS.built_in])))]
    takers += [(space, [method]) for method, space in tune.per_method.items() if method in methods]
    for space, own_methods in takers:
        for key, values in space.items():
            for value in values:
                _check_value(study, tune, key, value, own_methods)

    budgets = [(method, tune.trials) for method in methods]
    budgets += [(method, count) for method, count in tune.more_trials.items() if method in methods]
    searches = [plan_search(study, tune, env, method, count) for env in envs for method, count in budgets]
    study.check_distinct(search.specs[0] for search in searches)
    return searches


def plan_search(study: Study, tune: Tune, env: str, method: str, trials: int) -> Search:
    pool = str(study.keys_given(env).get("problem_pool")).strip().lower()
    if pool == "auto" and len(tune.space["group_size"]) > 1:
        raise UserError(f"{study.source} ({env}): problem_pool: auto would follow group_size. Give a number.")
    arm = method_name(method)
    records, specs = _trials(study, tune, env, method, trials)
    if trials > tune.trials:
        arm += f"-{MORE_TRIALS}_{trials}"
        specs = [spec.model_copy(update={"swept": {MORE_TRIALS: trials}}) for spec in specs]
    protocol = {"scale": study.grid.scale} | study.keys_given(env) | _fixed_values(study)
    protocol["tune"] = tune.model_dump(include={"trials", "seeds", "space"})
    record = SearchRecord(
        env=env,
        arm=arm,
        method=method,
        setting_title=specs[0].label.title,
        title=specs[0].look.title,
        metric=specs[0].label.metric,
        is_larger=trials > tune.trials,
        seeds=tune.seeds,
        iterations=specs[0].iterations,
        protocol=yaml_files.dump(protocol),
        trials=records,
    )
    return Search(study.results / TRIALS / env / arm, record, specs, study.grid.seeds)


def _fixed_values(study: Study) -> Values:
    """Return what a tuned study's sweep holds fixed, which is at most its one τ."""
    return {key: values[0] for key, values in study.grid.whole_sweep.items()}


def _trials(
    study: Study, tune: Tune, env: str, method: str, count: int
) -> tuple[list[TrialRecord], list[RunSpec]]:
    """Return the values and the specs of the design's first `count` distinct rows that the method can run."""
    space, fixed = tune.space_of(method), _fixed_values(study)
    tried: Counter[tuple[str, int]] = Counter()
    refusals = []

    def spec_at(indices: Mapping[str, int]) -> RunSpec | None:
        try:
            return study.spec(env, method, fixed | {key: space[key][index] for key, index in indices.items()})
        except UserError as error:
            refusals.append(f"\n{error}")
            return None

    @cache
    def can_take(key: str, index: int) -> bool:
        return spec_at({key: index}) is not None

    def least_tried(key: str) -> int:
        indices = sorted(range(len(space[key])), key=lambda index: (tried[key, index], -index))
        return next((index for index in indices if can_take(key, index)), indices[0])

    # A shared key has the same column for every method. A method's own are fitted to the keys that it reads.
    columns: dict[str, Column] = {}
    read_untuned = study.spec(env, method, fixed).keys_read()
    for key in space:
        earlier = [columns[other] for other in columns if key in tune.space or other in read_untuned]
        columns[key] = column(len(space[key]), tuple(earlier))

    records, specs = [], []
    for row in range(4 * count + 24):
        indices = {key: columns[key][row] for key in space}
        spec = spec_at(indices)
        if not spec:
            indices |= {key: least_tried(key) for key, index in indices.items() if not can_take(key, index)}
            spec = spec_at(indices)
        if not spec:  # the values exclude one another
            continue
        read = spec.keys_read()
        record = TrialRecord(values={key: value_text(read[key]) for key in space if key in read})
        if record not in records:
            records.append(record)
            specs.append(spec)
            tried.update(indices.items())
        if len(specs) == count:
            return records, specs
    raise UserError(
        f"{study.source} ({env}): tune: {method} has only {len(specs)} different trials that it can run, and "
        f"not {count}. Give more values of the keys that it reads, or fewer trials.{''.join(refusals[:1])}"
    )


def _check_value(study: Study, tune: Tune, key: str, value: object, methods: list[str]) -> None:
    """Refuse a value that none of these methods takes, or it would pass for one that some cannot take."""
    # It is tried alone, and then beside each other value, since it may need one of those.
    companions: list[Values] = [{}]
    for other, values in tune.space_of(methods[0]).items():
        companions += [{other: one} for one in values]
    refusal = None
    for companion, method in product(companions, methods):
        try:
            spec = study.spec(study.grid.envs[0], method, _fixed_values(study) | companion | {key: value})
            if key in spec.keys_read():
                return
        except UserError as error:
            refusal = refusal or error
    raise refusal or UserError(f"{study.source}: tune: {key} would change no run. Remove it.")
