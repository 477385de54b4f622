"""Reads a study's CSV files into settings and arms, and refuses runs that cannot be compared."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from freshper.errors import UserError
from freshper.report.arm import Arm
from freshper.report.methods import MethodStyle, default_style, distinct_styles, method_order
from freshper.report.study import Setting
from freshper.report.values import Values, value_order
from freshper.results.csv_files import REBUILD, compressed, read_csv
from freshper.results.records import TRIALS, DriftRecord, Point, R, Run, Sample
from freshper.results.samples import read_samples
from freshper.runs.identity import EVERYTHING, Identity, Incomparable, Member, conflicts
from freshper.swept import splits_a_setting

SETTING_ORDER = (
    "nq_search",
    "aime",
    "sokoban_simple",
    "sokoban_hard",
    "frozenlake",
    "frozenlake_vlm",
    "geoqa",
    "gsm8k",
    "cliffwalking",
)
# Runs that differ in one of these cannot share a mean, a gain or a heading.
SHARED_BY_A_SETTING = ("scale", "iterations", "age_unit", "eval_split", "metric", "default_tau")


class Records(NamedTuple):
    """A study's files. All but the runs are by `run_name`."""

    runs: list[Run]
    curves: dict[str, list[Point]]
    drifts: dict[str, list[DriftRecord]]
    samples: dict[str, list[Sample]]


def read_records(folder: Path) -> Records:
    runs = sorted(read_csv(folder / "runs.csv", Run), key=_table_order)
    if not runs:
        raise UserError(f"{folder / 'runs.csv'} lists no runs. {REBUILD}")
    plain = folder / "staleness.csv"
    staleness = plain if plain.exists() else compressed(plain)
    in_order = partial(sorted, key=attrgetter("iteration"))
    curves = _by_run(in_order(read_csv(folder / "curves.csv", Point)))
    drifts = _by_run(in_order(read_csv(staleness, DriftRecord) if staleness.exists() else []))
    _check_curves(runs, curves, folder)
    return Records(runs, curves, drifts, _by_run(read_samples(folder / "samples.jsonl")))


def load_study(folder: Path) -> list[Setting]:
    records = read_records(folder)
    is_rehearsal = any(run.rehearsal for run in records.runs)
    is_tuned = any((folder / name).exists() for name in ("tuning.json", "trials"))
    styles, settings = _styles(records.runs), []
    for (_, swept), group in groupby(records.runs, key=lambda run: (run.env, _setting_values(run))):
        own_runs = list(group)
        _check_comparable(own_runs, records.curves, folder)
        by_arm = groupby(own_runs, key=lambda run: (run.method, run.tau, run.swept))
        arms = [_arm(list(seeds), records, styles, is_tuned) for _, seeds in by_arm]
        settings.append(Setting(own_runs[0], swept, arms, is_rehearsal, is_tuned))
    return settings


def _styles(runs: list[Run]) -> dict[str, MethodStyle]:
    """One for each method, throughout the study. If its runs differ in their look, the last one's."""
    defaults = {run.method: default_style(run.method) for run in runs}
    return distinct_styles(defaults | {run.method: run.style for run in runs if run.style})


def _by_run(records: Iterable[R]) -> dict[str, list[R]]:
    by_run = defaultdict(list)
    for record in records:
        by_run[record.run_name].append(record)
    return by_run


def _setting_values(run: Run) -> Values:
    return {key: value for key, value in sorted(run.swept.items()) if splits_a_setting(key)}


def _arm_values(run: Run) -> Values:
    return {key: value for key, value in sorted(run.swept.items()) if not splits_a_setting(key)}


def _table_order(run: Run) -> tuple[object, ...]:
    place = SETTING_ORDER.index(run.env) if run.env in SETTING_ORDER else len(SETTING_ORDER)
    setting, arm = (
        [(key, value_order(value)) for key, value in own(run).items()]
        for own in (_setting_values, _arm_values)
    )
    return place, run.env, setting, method_order(run.method), arm, run.tau or 0, run.seed


def _arm(runs: list[Run], records: Records, styles: dict[str, MethodStyle], is_tuned: bool) -> Arm:
    first, complete = runs[0], [run for run in runs if run.is_complete]
    swept = _arm_values(first)
    return Arm(
        first.method,
        first.tau,
        first.age_unit or "updates",
        swept,
        identifier=first.arm,
        style=styles[first.method],
        changes={key: value for key, value in swept.items() if key in first.changed.split()},
        spec=(complete or runs)[0],
        planned_seeds=len(runs),
        curves={run.seed: records.curves[run.run_name] for run in complete},
        drifts=[drift for run in complete for drift in records.drifts[run.run_name]],
        samples=[sample for run in complete for sample in records.samples[run.run_name]],
        commits={run.commit for run in complete if run.commit},
        evaluated_at=next((run.evaluated_at for run in runs if run.evaluated_at is not None), None),
        accepted_changes=[run.accepted_changes.splitlines() for run in runs if run.accepted_changes],
        is_second_search=is_tuned and TRIALS in swept,
        warnings=[line for run in runs for line in (run.warnings or "").splitlines()],
    )


def _check_curves(runs: list[Run], curves: dict[str, list[Point]], folder: Path) -> None:
    for name, count in Counter(run.run_name for run in runs).items():
        if count > 1:
            raise UserError(
                f"{folder / 'runs.csv'} lists '{name}' {count} times. Remove the copied run folders."
            )
    complete = {run.run_name for run in runs if run.is_complete}
    if strays := sorted(complete ^ curves.keys()):
        raise UserError(f"{folder}: runs.csv and curves.csv disagree on whether '{strays[0]}' ran. {REBUILD}")
    for name, curve in curves.items():
        if curve[0].iteration != 0 or len({point.iteration for point in curve}) < len(curve):
            raise UserError(
                f"{folder / 'curves.csv'}: '{name}' must start at iteration 0 and repeat none. {REBUILD}"
            )


def _how_evaluated(run: Run) -> dict[str, object]:
    """Not even a sweep may vary these within a setting.

    Arms may differ in a training temperature that they are also evaluated at. `closest` pairs no such arms.
    """
    return {
        "eval_temperature": "null" if run.eval_temperature is None else run.eval_temperature,
        "eval_samples": run.eval_samples or 1,
        "test_sets": run.test_sets or "none",
        "the digest of their test_sets": run.test_sets_digest,
    } | ({} if run.evaluated_at is None else {f"the temperature of {run.arm}": run.evaluated_at})


def _check_comparable(runs: list[Run], curves: dict[str, list[Point]], folder: Path) -> None:
    """By what the CSV files hold, which may be all that there is. `collect` has compared the rest."""
    arm_keys = {key for run in runs for key in _arm_values(run)}
    first: dict[str, Member] = {}
    for run in runs:
        facts = run.model_dump(include=set(SHARED_BY_A_SETTING) - arm_keys, exclude_none=True)
        facts |= _how_evaluated(run)
        if run.is_complete:
            facts["the fingerprint of their start weights and data"] = run.inputs
            facts["evaluated iterations"] = [point.iteration for point in curves[run.run_name]]
        member = Member(run.run_name, run.env, run.arm, Identity(keys=facts))
        for other in {(one := first.setdefault(key, member)).name: one for key in facts}.values():
            if found := conflicts(other.identity, member.identity, EVERYTHING):
                raise Incomparable(other, member, found, f"Move one kind of run out of {folder}.")
