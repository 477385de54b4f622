"""Gathers a study's run folders into `runs.csv`, `curves.csv` and `staleness.csv`."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from freshper.errors import UserError
from freshper.report.stored.csv_files import write_csv
from freshper.report.stored.records import FORMAT, Drift, Point, Record, Run, check_format, parse
from freshper.swept import splits_a_setting, value_at, value_text

RETRAIN = "Restore the file, or delete the run's folder and train it again."
LABELS = ("title", "metric", "figure", "default_tau")
COUNTS = ("iteration", "episodes", "updates", "tokens", "episodes_trained", "tokens_trained")
PROGRESS = {name: name for name in (*COUNTS, "train_seconds")} | {"seconds": "time_total"}
EVALUATION = {"success": "eval_success", "score": "eval_score", "problems": "eval_problems"}
NEWEST_FORMATS = {"spec.yaml": 2, "result.json": 1, "provenance.json": 1, "staleness.json": 1}
YAML_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader


def collect(study_folder: Path) -> None:
    """List every planned run in `runs.csv`, and what the complete ones measured in the other two files."""
    specs = {path.parent: _read_spec(path) for path in sorted(study_folder.glob("runs/*/*/*/spec.yaml"))}
    if not specs:
        raise UserError(
            f"{study_folder} has no runs/ENV/ARM/seedN/spec.yaml. "
            "Name a study's folder, such as results/quick, once the study has been started."
        )
    runs, points, drifts = [], [], []
    for (folder, spec), swept in zip(specs.items(), _swept_values(list(specs.values())), strict=True):
        runs.append(run := _run(folder, spec, swept))
        if run.state == "complete":
            points += _read_curve(folder / "metrics.jsonl", run)
            drifts += _read_drifts(folder / "staleness.json", run)
    _write(study_folder / "curves.csv", points, Point)
    _write(study_folder / "runs.csv", runs, Run)
    if drifts:
        _write(study_folder / "staleness.csv", drifts, Drift)
    else:
        (study_folder / "staleness.csv").unlink(missing_ok=True)


def _write(path: Path, records: Sequence[Record], kind: type[Record]) -> None:
    columns = [name for name in kind.model_fields if name != "swept"]
    write_csv(path, [record.as_row() for record in records], columns)


def _read_spec(path: Path) -> dict[str, Any]:
    spec: dict[str, Any] = {"swept": {}} | _document(path, lambda text: yaml.load(text, YAML_LOADER))
    for key, parts in (("label", ", ".join(LABELS)), ("swept", "keys to values")):
        if not isinstance(spec.get(key), dict):
            raise UserError(f"{path}: {key} should be a mapping of {parts}. {RETRAIN}")
    return spec


def _swept_values(specs: list[dict[str, Any]]) -> list[dict[str, str]]:
    """A spec names only the keys that a sweep changed. The runs beside it have values for those too."""
    keys: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    owners = [(str(spec.get("env")), str(spec.get("method"))) for spec in specs]
    for (env, method), spec in zip(owners, specs, strict=True):
        for key in map(str, spec["swept"]):
            keys[env, None if splits_a_setting(key) else method].add(key)
    return [
        {key: _value(spec, key) for key in sorted(keys[env, None] | keys[env, method])}
        for (env, method), spec in zip(owners, specs, strict=True)
    ]


def _value(spec: dict[str, Any], key: str) -> str:
    """A run that finished before the key existed behaved as its default does."""
    return value_text(value_at(spec, key)) if key.partition(".")[0] in spec else "default"


def _run(folder: Path, spec: dict[str, Any], swept: dict[str, str]) -> Run:
    own = {"format": FORMAT, "swept": swept, "changed": " ".join(map(str, spec["swept"]))}
    values = spec | spec["label"] | own | {"state": _state(folder)} | _origin(folder / "provenance.json")
    labels = {name: f"label.{name}" for name in LABELS}
    return parse(Run, values, str(folder / "spec.yaml"), RETRAIN, labels)


def _state(folder: Path) -> str:
    if (folder / "result.json").exists():
        _document(folder / "result.json")
        return "complete"
    return "partial" if (folder / "metrics.jsonl").exists() else "missing"


def _origin(path: Path) -> dict[str, object]:
    if not path.exists():  # the run has not started
        return {}
    provenance = _document(path)
    inputs = json.dumps(provenance["fingerprints"], sort_keys=True).encode()
    return {"inputs": hashlib.sha256(inputs).hexdigest()[:16], "commit": provenance["starts"][-1]["commit"]}


def _read_curve(path: Path, run: Run) -> list[Point]:
    identity = run.model_dump(include=set(Record.model_fields))
    curve, last_iteration, evaluating = [], None, 0.0
    for place, row in _rows(path):
        last_iteration = row.get("iteration")
        measured = {_column(key): key for key in row if key.startswith("eval_") and row[key] is not None}
        if measured:
            evaluating += _seconds(row, "time_evaluate")
            if not math.isnan(training := _seconds(row, "time_total") - evaluating):
                row["train_seconds"] = round(max(0.0, training), 3)
            keys = PROGRESS | EVALUATION | measured
            values = identity | {column: row[key] for column, key in keys.items() if key in row}
            curve.append(parse(Point, values, place, RETRAIN, keys))
    if last_iteration != run.iterations:
        raise UserError(
            f"{path} ends at iteration {last_iteration}, but its run is marked as finished "
            f"and has {run.iterations} iterations. {RETRAIN}"
        )
    return curve


def _seconds(row: dict[str, Any], key: str) -> float:
    """NaN, which spoils every later total, where the run did not time this part."""
    return row[key] if isinstance(row.get(key), int | float) else math.nan


def _read_drifts(path: Path, run: Run) -> list[Drift]:
    if not path.exists():  # the run replayed nothing
        return []
    bins = _document(path).get("bins")
    if not (isinstance(bins, list) and all(isinstance(values, dict) for values in bins)):
        raise UserError(f"{path}: bins should be a list of mappings. {RETRAIN}")
    identity = run.model_dump(include=set(Record.model_fields))
    return [
        parse(Drift, values | identity, f"{path}, bin {n}", RETRAIN, {}) for n, values in enumerate(bins, 1)
    ]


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


def _document(path: Path, load: Callable[[bytes], object] = json.loads) -> dict[str, Any]:
    values = _mapping(_read(path), load, str(path))
    check_format(values, NEWEST_FORMATS[path.name], str(path), RETRAIN)
    return values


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
