"""Loads a study as pandas DataFrames, and refuses runs that cannot be compared."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from freshper.config.study import RESULTS, read_baseline, results_folder
from freshper.errors import UserError
from freshper.results.collection import read_study, rows_of, runs_of_study
from freshper.results.csv_files import REBUILD
from freshper.results.looks import method_styles, run_order
from freshper.results.rows import (
    SWEPT,
    CurveRow,
    Row,
    RunName,
    SampleRow,
    StalenessRow,
    StudyRows,
    arm_values,
    run_name,
    setting_values,
)
from freshper.results.run_files import read_metrics
from freshper.tuning.records import SearchRecord, gather

# Runs that differ in one of these cannot share a mean, a gain or a heading.
_SHARED_BY_A_SETTING = ("scale", "iterations", "age_unit", "eval_split", "metric", "default_tau")


@dataclass(frozen=True)
class Results:
    """A study's results as DataFrames. `env`, `arm` and `seed` name a run in all of them but `trials`.

    Attributes:
        runs: One row for each planned run, in the order of the tables, with the columns of `runs.csv`.
        curves: One row for each evaluation of a finished run, with the columns of `curves.csv`.
        metrics: One row for each iteration of every run, finished or not, with every metric that it
            logged. It is empty unless the runs' own folders were read, which a published study lacks.
        staleness: One row for each age of the episodes that a run replayed between two evaluations.
        samples: The few evaluation episodes that the report shows.
        trials: One row for each run of each trial of a tuned study, with its values as `tuned.KEY`.
        baseline: The method that gains are measured against.
    """

    runs: pd.DataFrame
    curves: pd.DataFrame
    metrics: pd.DataFrame
    staleness: pd.DataFrame
    samples: pd.DataFrame
    trials: pd.DataFrame
    baseline: str


def study_folder(study: str | Path) -> Path:
    """Return a study's folder, given that or its name. The user's own comes before a published one."""
    published = RESULTS / "published" / study
    if published.is_dir() and not (RESULTS / study).is_dir() and not Path(study).exists():
        return published
    return results_folder(str(study))


def load_files(folder: Path) -> Results:
    """Load the files that `collect` wrote into a study's folder."""
    return _as_frames(folder, read_study(folder), metrics=[])


def load_runs(folder: Path) -> Results:
    """Load a study from the folders of its runs, as they are now."""
    stored = runs_of_study(folder)
    rows = rows_of(list(stored.values()))
    metrics = []
    for run_folder, run in zip(stored, rows.runs, strict=True):
        names = {key: run[key] for key in run if key in RunName.model_fields or key.startswith(SWEPT)}
        for logged in read_metrics(run_folder):
            # A user's metric may have the name of a column that says which run it is.
            metrics.append(names | {f"logged_{key}" if key in names else key: logged[key] for key in logged})
    return _as_frames(folder, rows, metrics)


def _as_frames(folder: Path, rows: StudyRows, metrics: list[Row]) -> Results:
    def frame(own: list[Row], columns: list[str]) -> pd.DataFrame:
        table = pd.DataFrame(own) if own else pd.DataFrame(columns=[*RunName.model_fields, *columns])
        return table.drop(columns="format").astype({"tau": float})

    runs = sorted(rows.runs, key=run_order)
    curves = sorted(rows.curves, key=lambda row: (row["env"], row["arm"], row["seed"], row["iteration"]))
    _check_runs_and_curves(folder, runs, curves)

    styles = method_styles(runs)
    for run in runs:
        run["method_title"], run["method_colour"], run["method_marker"] = styles[run["method"]]
    unrecorded = {name: float for name, field in CurveRow.model_fields.items() if not field.is_required()}
    return Results(
        runs=frame(runs, []),
        curves=frame(curves, [*CurveRow.model_fields]).astype(unrecorded),
        metrics=frame(metrics, ["iteration"]),
        staleness=frame(rows.staleness, [*StalenessRow.model_fields]),
        samples=frame(rows.samples, [*SampleRow.model_fields]),
        trials=trials_frame(gather(folder)),
        baseline=read_baseline(folder, list(styles)),
    )


def trials_frame(searches: list[SearchRecord]) -> pd.DataFrame:
    """Return a row for each run of each trial, with its final value on the validation split."""
    rows = []
    for search in searches:
        for number, trial in enumerate(search.trials, 1):
            for seed, curve in zip(search.seeds, trial.curves, strict=False):
                is_winner = number == search.winner
                row = {
                    "env": search.env,
                    "method": search.method,
                    "trials": len(search.trials),
                    "trial": number,
                    "seed": seed,
                    "metric": search.metric,
                    "validation": curve[-1] if curve else None,
                    "diverged": not curve,
                    "winner": is_winner,
                    "edges": " ".join(search.edges) if is_winner else "",
                }
                rows.append(row | {f"tuned.{key}": text for key, text in trial.values.items()})
    return pd.DataFrame(rows)


def _check_runs_and_curves(folder: Path, runs: list[Row], curves: list[Row]) -> None:
    """Check all that the CSV files can show, since they may be all there is. `collect` checks the rest."""
    [(name, count)] = Counter(map(run_name, runs)).most_common(1)
    if count > 1:
        raise UserError(f"{folder / 'runs.csv'} lists '{name}' {count} times. Remove the copied run folders.")

    evaluated = defaultdict(list)
    for row in curves:
        evaluated[run_name(row)].append(row["iteration"])
    strays = {run_name(run) for run in runs if run["state"] == "complete"} ^ evaluated.keys()
    if strays:
        raise UserError(
            f"{folder}: runs.csv and curves.csv disagree on whether '{min(strays)}' ran. {REBUILD}"
        )
    for name, iterations in evaluated.items():
        if iterations[0] != 0 or len(set(iterations)) < len(iterations):
            raise UserError(
                f"{folder / 'curves.csv'}: '{name}' must start at iteration 0 and repeat none. {REBUILD}"
            )

    settings = defaultdict(list)
    for run in runs:
        settings[run["env"], *setting_values(run).items()].append(run)
    for own_runs in settings.values():
        _check_setting(folder, own_runs, evaluated)


def _check_setting(folder: Path, runs: list[Row], evaluated: dict[str, list[int]]) -> None:
    swept = {key for run in runs for key in arm_values(run)}
    first_seen: dict[str, tuple[str, object]] = {}
    for run in runs:
        name = run_name(run)
        facts = {key: run[key] for key in _SHARED_BY_A_SETTING if key not in swept and run[key] is not None}
        facts["eval_temperature"] = run["eval_temperature"]
        facts["eval_samples"] = run["eval_samples"] or 1
        facts["test_sets"] = run["test_sets"]
        facts["the digest of their test_sets"] = run["test_sets_digest"]
        if run["eval_temperature"] is None and run["temperature"] is not None:
            # Two arms may differ in the temperature that they train and are evaluated at, but not two seeds.
            facts[f"the temperature of {run['arm']}"] = run["temperature"]
        if run["state"] == "complete":
            facts["the fingerprint of their start weights and data"] = run["inputs"]
            facts["evaluated iterations"] = evaluated[name]
        for fact, value in facts.items():
            other, expected = first_seen.setdefault(fact, (name, value))
            if value != expected:
                raise UserError(
                    f"'{other}' and '{name}' cannot be compared, since they differ in:\n"
                    f"  {fact}: {expected} -> {value}\nMove one kind of run out of {folder}."
                )
