"""Gathers a study's run folders into `runs.csv` and `curves.csv`."""

import hashlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml

from freshper.errors import UserError
from freshper.report.csv_files import write_csv
from freshper.report.records import Point, Record, Run, check_format, parse

RETRAIN = "Restore the file, or delete the run's folder and train it again."
LABELS = ("title", "metric", "figure", "default_tau")
PROGRESS = {name: name for name in ("iteration", "episodes", "updates", "tokens")} | {"seconds": "time_total"}
EVALUATION = {"success": "eval_success", "score": "eval_score", "problems": "eval_problems"}
YAML_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader


def collect(study_folder: Path) -> None:
    """List every planned run in `runs.csv`, and the evaluations of the complete ones in `curves.csv`."""
    runs, points = [], []
    for spec in sorted(study_folder.glob("runs/*/*/*/spec.yaml")):
        run = _read_run(spec)
        runs.append(run.model_dump())
        if run.state == "complete":
            points += [point.model_dump() for point in _read_curve(spec.with_name("metrics.jsonl"), run)]
    if not runs:
        raise UserError(
            f"{study_folder} has no runs/ENV/ARM/seedN/spec.yaml. "
            "Name a study's folder, such as results/quick, once the study has been started."
        )
    write_csv(study_folder / "curves.csv", points, Point.model_fields)
    write_csv(study_folder / "runs.csv", runs)


def _read_run(path: Path) -> Run:
    spec = _mapping(_read(path), lambda text: yaml.load(text, YAML_LOADER), str(path))
    check_format(spec, str(path), RETRAIN)
    label = spec.get("label")
    if not isinstance(label, dict):
        raise UserError(f"{path}: label should be a mapping of {', '.join(LABELS)}. {RETRAIN}")
    values = spec | label | {"state": _state(path.parent)} | _origin(path.with_name("provenance.json"))
    return parse(Run, values, str(path), RETRAIN, keys={name: f"label.{name}" for name in LABELS})


def _state(folder: Path) -> str:
    result = folder / "result.json"
    if result.exists():
        check_format(_mapping(_read(result), json.loads, str(result)), str(result), RETRAIN)
        return "complete"
    return "partial" if (folder / "metrics.jsonl").exists() else "missing"


def _origin(path: Path) -> dict[str, object]:
    if not path.exists():  # the run has not started
        return {}
    provenance = _mapping(_read(path), json.loads, str(path))
    check_format(provenance, str(path), RETRAIN)
    inputs = json.dumps(provenance["fingerprints"], sort_keys=True).encode()
    return {"inputs": hashlib.sha256(inputs).hexdigest()[:16], "commit": provenance["starts"][-1]["commit"]}


def _read_curve(path: Path, run: Run) -> list[Point]:
    identity = run.model_dump(include=set(Record.model_fields))
    curve, last_iteration = [], None
    for place, row in _rows(path):
        last_iteration = row.get("iteration")
        measured = {_column(key): key for key in row if key.startswith("eval_") and row[key] is not None}
        if measured:
            keys = PROGRESS | EVALUATION | measured
            values = identity | {column: row[key] for column, key in keys.items() if key in row}
            curve.append(parse(Point, values, place, RETRAIN, keys))
    if last_iteration != run.iterations:
        raise UserError(
            f"{path} ends at iteration {last_iteration}, but its run is marked as finished "
            f"and has {run.iterations} iterations. {RETRAIN}"
        )
    return curve


def _column(key: str) -> str:
    """A measure drops its prefix unless the bare name is taken, as with `eval_episodes`."""
    name = key.removeprefix("eval_")
    return key if name in PROGRESS or name in Record.model_fields else name


def _rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    lines = _read(path).splitlines(keepends=True)
    if lines and not lines[-1].endswith((b"\n", b"}")):
        lines.pop()  # torn by a crash; the caller notices if the run needed it
    for number, line in enumerate(lines, start=1):
        if line.strip():
            place = f"{path}, line {number}"
            yield place, _mapping(line, json.loads, place)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. {RETRAIN}") from None


def _mapping(text: bytes, load: Callable[[bytes], object], place: str) -> dict[str, Any]:
    try:
        values = load(text)
    except (ValueError, yaml.YAMLError) as error:
        raise UserError(f"{place} is damaged: {' '.join(str(error).split())}. {RETRAIN}") from None
    if not isinstance(values, dict):
        raise UserError(f"{place} should hold keys and values. {RETRAIN}")
    return values
