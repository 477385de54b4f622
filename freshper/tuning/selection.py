"""The rule that chooses a search's winner. It reads the trials' validation curves, and no other result."""

import math
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from freshper.config import yaml_files
from freshper.config.resolve import revise
from freshper.config.searches import runs_folder, trial_folder
from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.runs.continuing import Review
from freshper.runs.cures import Cures
from freshper.runs.folder import RunFolder
from freshper.runs.identity import Identity, Member, check_together
from freshper.schema import validate
from freshper.tuning.divergence import has_diverged
from freshper.tuning.records import SEARCH, WINNER, SearchRecord, TrialRecord, read_record, write_records

CANDIDATES = "candidates.yaml"
"""The reported seeds, and the spec that each trial's values would give their runs."""


def select(folder: Path) -> SearchRecord:
    """Write the specs of the winner's runs, and then `winner.json`."""
    if not (record := read_record(folder / SEARCH)):
        raise UserError(f"{folder} has no {SEARCH}. Start a tuned study with snakemake.")
    runs = [
        [RunFolder(trial_folder(folder, record.method, number, seed)) for seed in record.seeds]
        for number in range(1, len(record.trials) + 1)
    ]
    trials = [
        TrialRecord(values=trial.values, curves=[_curve(run, record.metric) for run in own])
        for trial, own in zip(record.trials, runs, strict=True)
    ]
    if not any(trial.finals for trial in trials):
        raise UserError(f"{folder}: every trial diverged. Give tune.space lower values of learning_rate.")
    winner = best_of(trials)
    candidates = yaml_files.read_mapping(folder / CANDIDATES)
    spec = validate(RunSpec, candidates["specs"][winner - 1], folder / CANDIDATES)
    cures, tried = Cures.of_study(folder.parents[2]), [run for own in runs for run in own]
    identities = [run.identity() for run in tried]
    check_together(
        (
            Member(str(run.path), record.env, run.path, one)
            for run, one in zip(tried, identities, strict=True)
        ),
        cures.text,
    )
    made_with = Identity(
        protocol=identities[0].protocol,
        fingerprints=identities[0].fingerprints,
        code={path: code for one in identities for path, code in one.code.items()},
        accepted=[*{change.reason: change for one in identities for change in one.accepted}.values()],
    ).without_text()
    chosen = {
        runs_folder(folder) / f"seed{n}": spec.model_copy(update={"seed": n}) for n in candidates["seeds"]
    }
    review = Review(
        {run: made_with.model_copy(update={"keys": own.model_dump()}) for run, own in chosen.items()}
    )
    if review.stale:
        raise UserError(f"trial {winner} now wins, but {review.refusal(cures)}")
    for run, own in chosen.items():
        RunFolder(run).freeze(own)
    starts = [start for run in tried for start in run.provenance()["starts"]]
    record = record.model_copy(
        update={
            "trials": trials,
            "winner": winner,
            "edges": dict(_edges(spec, trials, winner)),
            "commits": sorted({start["commit"] for start in starts if start["commit"]}),
            "made_with": made_with,
        }
    )
    write_records(folder / WINNER, [record])
    return record


def best_of(trials: list[TrialRecord]) -> int:
    """By the final value, then by the mean of the whole curve, and then the earlier trial."""

    def merit(number: int) -> tuple[float, float]:
        trial = trials[number - 1]
        if trial.score is None:
            return -math.inf, -math.inf
        return round(trial.score, 9), fmean(fmean(curve) for curve in trial.curves if curve)

    return max(range(1, len(trials) + 1), key=merit)


def _curve(run: RunFolder, metric: str) -> list[float] | None:
    spec = RunSpec.read(run.spec_file)
    if spec.eval_split != "validation":
        raise UserError(f"{run.path} was evaluated on the test split, so it is no trial. Delete the folder.")
    if has_diverged(run):
        return None
    rows = run.whole_metrics(spec.iterations)
    return [float(f"{row[f'eval_{metric}']:.6g}") for row in rows if f"eval_{metric}" in row]


def _edges(spec: RunSpec, trials: list[TrialRecord], winner: int) -> Iterator[tuple[str, str]]:
    """A value is no edge if nothing lies beyond it, as with group_size=1."""
    values = spec.model_dump()
    for key in trials[winner - 1].values:
        if type(value := values[key]) not in (int, float) or math.isinf(value):
            continue
        tried = {float(text) for trial in trials if (text := trial.values.get(key, "null")) != "null"}
        for edge, end, way in (("lowest", min(tried), -1), ("highest", max(tried), 1)):
            step = way if isinstance(value, int) else way * 1e-9
            beyond = (value + step, type(value)(value * 2.0**way))
            if (
                len(tried) > 1
                and value == end
                and any(_takes(spec, key, one) for one in beyond if one != value)
            ):
                yield key, edge


def _takes(spec: RunSpec, key: str, value: float) -> bool:
    try:
        revise(spec, {key: value})
    except UserError:
        return False
    return True
