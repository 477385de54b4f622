"""Reads what the trainer left in each run's folder."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from freshper.alarms import read_warnings
from freshper.errors import UserError, check_format
from freshper.io import RETRAIN, json_rows, read_json
from freshper.results.rows import (
    TRIALS,
    CurveRow,
    Row,
    RunName,
    RunRow,
    SampleRow,
    StalenessRow,
    checked,
    column_of,
    name_columns,
    run_name,
)
from freshper.results.samples import EPISODES, runs_to_show, shortened
from freshper.runs.identity import MODEL_FILES, Identity
from freshper.runs.migrations import read_identity, read_spec_values
from freshper.swept import value_at, value_text

FORMAT = 1  # of result.json, staleness.json and the episodes
LONGEST_REASON = 500

# Where a spec has the columns of runs.csv that do not have its own name.
_SPEC_KEYS = {name: f"label.{name}" for name in ("title", "metric", "figure", "default_tau", "rehearsal")}
_SPEC_KEYS |= {f"method_{name}": f"look.{name}" for name in ("title", "colour", "marker")}
# The same for metrics.jsonl and curves.csv.
_METRIC_KEYS = {
    "seconds": "time_total",
    "success": "eval_success",
    "score": "eval_score",
    "problems": "eval_problems",
}
# metrics.jsonl has each iteration's seconds, and curves.csv their running totals.
_STOPWATCHES = ("time_learner_idle", "time_sampler_idle", "time_sampler_busy")


@dataclass
class StoredRun:
    """A planned run and, once it has finished, its measurements. Only `run` has the columns that name it."""

    spec: dict[str, Any]
    identity: Identity
    run: Row
    curve: list[Row] = field(default_factory=list)
    staleness: list[Row] = field(default_factory=list)
    samples: list[Row] = field(default_factory=list)

    @property
    def name(self) -> str:
        return run_name(self.run)

    @property
    def is_complete(self) -> bool:
        return self.run["state"] == "complete"


def read_runs(study_folder: Path) -> dict[Path, StoredRun]:
    """Read every planned run of a study, by its folder."""
    folders = sorted(path.parent for path in study_folder.glob("runs/*/*/*/spec.yaml"))
    if not folders:
        raise UserError(
            f"{study_folder} has no runs/ENV/ARM/seedN/spec.yaml. "
            "Name a study's folder, such as results/quick, once the study has been started."
        )
    stored = {folder: _read_run(folder) for folder in folders}
    with_episodes = [folder for folder in folders if (folder / "episodes/final.jsonl").exists()]
    shown = runs_to_show([stored[folder].run for folder in with_episodes])
    for folder in with_episodes:
        if stored[folder].is_complete and stored[folder].name in shown:
            stored[folder].samples = list(_read_samples(folder / "episodes"))
    return stored


def _read_run(folder: Path) -> StoredRun:
    spec = read_spec_values(folder / "spec.yaml")
    stored = StoredRun(spec, Identity(keys=spec), planned_run(spec, folder / "spec.yaml"))
    if (folder / "provenance.json").exists():
        _add_provenance(stored, folder / "provenance.json")
    if (folder / "result.json").exists():
        _read_document(folder / "result.json")
        stored.run["state"] = "complete"
        stored.curve = _read_curve(folder / "metrics.jsonl", stored.run["iterations"])
        stored.staleness = _read_staleness(folder / "staleness.json")
    elif (folder / "metrics.jsonl").exists():
        stored.run["state"] = "partial"
    return stored


def planned_run(spec: dict[str, Any], path: Path) -> Row:
    """Return the row of `runs.csv` for a run that has not started. It names only its own swept keys."""
    swept = values_in_spec(spec, map(str, spec["swept"]))
    test_sets = {str(name): test_set for name, test_set in spec["test_sets"].items()}
    values = spec | {column: value_at(spec, key) for column, key in _SPEC_KEYS.items()}
    values |= {
        "state": "missing",
        "changed": " ".join(swept),
        "eval_samples": None if spec["eval_samples"] == 1 else spec["eval_samples"],
        "test_sets": " ".join(sorted(test_sets)) or None,
        "test_sets_digest": _digest(test_sets) if test_sets else None,
        "lag": spec["lag"] or None,
        "samplers": spec["samplers"] or None,
        # These come from its provenance, even if a user's method has a key of the same name.
        **dict.fromkeys(["inputs", "commit", "accepted_changes", "warnings", "ranks"]),
    }
    names = name_columns(checked(RunName, spec | {"arm": ""}, str(path), RETRAIN), swept)
    return names | checked(RunRow, values, str(path), RETRAIN, _SPEC_KEYS)


def values_in_spec(spec: dict[str, Any], keys: Iterable[str]) -> dict[str, str]:
    """Return a spec's values of some swept keys, as text."""
    values = {}
    for key in sorted(keys):
        if key != TRIALS:
            values[key] = value_text(value_at(spec, key))
        elif TRIALS in spec["swept"]:
            values[key] = value_text(spec["swept"][TRIALS])
    return values


def _digest(values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def inputs_digest(identity: Identity) -> str:
    """Return one digest of a run's start weights and data."""
    return _digest({name: digest for name, digest in identity.fingerprints.items() if name != MODEL_FILES})


def _add_provenance(stored: StoredRun, path: Path) -> None:
    provenance = read_json(path, RETRAIN)
    stored.identity = read_identity(provenance, stored.spec, path, RETRAIN)
    last_start = provenance["starts"][-1]
    ranks = value_at(last_start, "hardware.ranks")
    stored.run |= {
        "inputs": inputs_digest(stored.identity),
        "commit": last_start["commit"],
        "ranks": None if ranks == 1 else ranks,
        "warnings": "\n".join(read_warnings(path.parent)) or None,
        "accepted_changes": "\n".join(_one_line(one.reason) for one in stored.identity.accepted) or None,
    }


def _one_line(reason: str) -> str:
    """Return a short line without the characters that a terminal would obey."""
    line = " ".join("".join(letter if letter.isprintable() else " " for letter in reason).split())
    if len(line) > LONGEST_REASON:
        return f"{line[:LONGEST_REASON]}…"
    return line or "no reason given"


def read_metrics(folder: Path) -> list[Row]:
    """Return all that a run has logged so far, with a row for each iteration."""
    path = folder / "metrics.jsonl"
    return [row for _, row in _json_lines(path)] if path.exists() else []


def _read_curve(path: Path, iterations: int) -> list[Row]:
    lines = list(_json_lines(path))
    last = lines[-1][1].get("iteration") if lines else None
    if last != iterations:
        raise UserError(
            f"{path} ends at iteration {last}, but its run is marked as finished "
            f"and has {iterations} iterations. {RETRAIN}"
        )
    curve, surprisals, evaluating = [], [], 0.0
    stopwatches = {name: 0.0 for name in _STOPWATCHES if any(name in row for _, row in lines)}
    for place, row in lines:
        if "surprisal" in row:  # an iteration that trained on no fresh episode has none
            surprisals.append(_number(row["surprisal"]))
        for name in stopwatches:
            stopwatches[name] += _number(row.get(name, 0))
        evaluated = [key for key in row if key.startswith("eval_") and row[key] is not None]
        if not evaluated:
            continue

        keys = {column: _METRIC_KEYS.get(column, column) for column in CurveRow.model_fields}
        keys |= {column_of(key.removeprefix("eval_")): key for key in evaluated}
        values = {column: row[key] for column, key in keys.items() if key in row}
        values |= {name: round(total, 3) for name, total in stopwatches.items()}

        evaluating += _number(row.get("time_evaluate"))
        training = _number(row.get("time_total")) - evaluating
        values["train_seconds"] = None if math.isnan(training) else round(max(0.0, training), 3)
        surprisal = fmean(surprisals or [math.nan])
        values["surprisal"] = None if math.isnan(surprisal) else _six_digits(surprisal)
        surprisals.clear()
        curve.append(checked(CurveRow, values, place, RETRAIN, keys))
    return curve


def _number(value: object) -> float:
    """Return NaN, which spoils every later total, for what a run did not record."""
    return value if isinstance(value, int | float) else math.nan


def _six_digits(value: float) -> float:
    return float(f"{value:.6g}")  # more than was measured, and it halves the file


def _read_staleness(path: Path) -> list[Row]:
    if not path.exists():  # the run replayed nothing
        return []
    bins = _read_document(path).get("bins")
    if not (isinstance(bins, list) and all(isinstance(values, dict) for values in bins)):
        raise UserError(f"{path}: bins should be a list of mappings. {RETRAIN}")
    rows = []
    for number, values in enumerate(bins, 1):
        row = checked(StalenessRow, values, f"{path}, bin {number}", RETRAIN)
        rows.append(row | {name: _six_digits(row[name]) for name in ("age", "kl", "ess", "clipped")})
    return rows


def _read_samples(folder: Path) -> Iterator[Row]:
    for moment in ("start", "final"):
        for number, (place, row) in enumerate(islice(_json_lines(folder / f"{moment}.jsonl"), EPISODES)):
            check_format(place, row.get("format"), FORMAT, RETRAIN)
            sample = checked(SampleRow, row | {"moment": moment, "number": number}, place, RETRAIN)
            yield shortened(sample, folder)


def _json_lines(path: Path) -> Iterator[tuple[str, Row]]:
    try:
        lines = path.read_bytes().splitlines(keepends=True)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. {RETRAIN}") from None
    if lines and not lines[-1].endswith((b"\n", b"}")):
        lines.pop()  # torn by a crash; the caller notices if the run needed it
    return json_rows(lines, path, RETRAIN)


def _read_document(path: Path) -> Row:
    document = read_json(path, RETRAIN)
    check_format(path, document.get("format"), FORMAT, RETRAIN)
    return document
