"""Reads what the trainer left in each run's folder."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml

from freshper.alarms import read_warnings
from freshper.errors import UserError, check_format
from freshper.io import RETRAIN, json_rows, parse_mapping
from freshper.results.records import (
    FORMAT,
    STOPWATCHES,
    TRIALS,
    DriftRecord,
    Point,
    Run,
    Sample,
    column_of,
    parse,
)
from freshper.results.samples import EPISODES, abridged, exhibited
from freshper.runs import identity
from freshper.runs.identity import MODEL_FILES, Identity
from freshper.swept import value_at, value_text

LABELS = ("title", "metric", "figure", "default_tau")
LOOK = ("title", "colour", "marker")
RUN_KEYS = (
    *("env", "method", "tau", "seed", "scale", "iterations", "age_unit", "eval_split", "model"),
    *("temperature", "eval_temperature"),
)
LONGEST_REASON = 500
COUNTS = (
    *("iteration", "episodes", "updates", "tokens", "episodes_trained", "tokens_trained"),
    *("tokens_scored", "episodes_replayed"),
)
PROGRESS = {name: name for name in (*COUNTS, *STOPWATCHES, "train_seconds")} | {"seconds": "time_total"}
EVALUATION = {"success": "eval_success", "score": "eval_score", "problems": "eval_problems"}
NEWEST_FORMATS = {"spec": 3, "result": 1, "provenance": identity.FORMAT, "staleness": 1, "episode": 1}
ADDED_SINCE_FORMAT_1 = {
    **{"swept": {}, "backbone": "reinforce", "gae_lambda": 0.95, "value_loss": 0.05, "final_alpha": None},
    **{"td_steps": 1, "replay_ratio": 3.0, "positive_bias": 0.0},
    **{"window": 4, "coefficients": "adaptive", "divergence_bound": 2.0},
    **{"chat_template_kwargs": {}, "stop_strings": [], "final_eval": "sample", "device": "auto"},
    **{"offload_reference": True, "checkpoint_minutes": None},
    **{"eval_temperature": None, "eval_samples": 1, "pass_at": [], "test_sets": {}},
    **{"keep_iterations": [], "keep_best": False, "lr_schedule": "cosine"},
    **{"accept_code_change": None, "stop_patience": 20.0},
    **{"problem_pool": None, "equal_episodes": False, "env_threads": 1, "lag": 0, "samplers": 0},
    **{"sampler_timeout": 3600.0, "blas": "torch", "fast_kernels": True},
    **{"ratio_clip_high": None, "dual_clip": None, "scale_rewards": True, "scale_epsilon": 0.0},
}
"""A run that finished before a key existed behaved as its default does."""


@dataclass(frozen=True)
class StoredRun:
    """Its records name only the swept keys of its own spec, so they do not depend on the runs beside it."""

    spec: dict[str, Any]
    identity: Identity
    run: Run
    points: list[Point]
    drifts: list[DriftRecord]
    samples: list[Sample]


def read_runs(study_folder: Path) -> dict[Path, StoredRun]:
    """Every planned run, by its folder. Only a complete one has measurements."""
    specs = {path.parent: read_spec(path) for path in sorted(study_folder.glob("runs/*/*/*/spec.yaml"))}
    if not specs:
        raise UserError(
            f"{study_folder} has no runs/ENV/ARM/seedN/spec.yaml. "
            "Name a study's folder, such as results/quick, once the study has been started."
        )
    runs, identities = {}, {}
    for folder, spec in specs.items():
        identities[folder], origin = _origin(folder, spec)
        runs[folder] = planned_run(spec, folder / "spec.yaml", {"state": _state(folder)} | origin)
    shown = exhibited(run for folder, run in runs.items() if (folder / "episodes/final.jsonl").exists())
    return {
        folder: StoredRun(
            specs[folder],
            identities[folder],
            run,
            _read_curve(folder / "metrics.jsonl", run) if run.is_complete else [],
            _read_drifts(folder / "staleness.json", run) if run.is_complete else [],
            list(_read_samples(folder / "episodes", run)) if run in shown else [],
        )
        for folder, run in runs.items()
    }


def read_spec(path: Path) -> dict[str, Any]:
    return parse_spec(_read(path), path)


def parse_spec(text: bytes, path: Path) -> dict[str, Any]:
    spec: dict[str, Any] = ADDED_SINCE_FORMAT_1 | parse_mapping(
        text, partial(yaml.load, Loader=yaml.CSafeLoader), str(path), RETRAIN
    )
    check_format(path, spec.get("format"), NEWEST_FORMATS["spec"], RETRAIN)
    for key, parts in {
        "label": ", ".join(LABELS),
        "look": ", ".join(LOOK),
        "swept": "keys to values",
        "test_sets": "names to test sets",
    }.items():
        if not isinstance(({"look": {}} | spec).get(key), dict):
            raise UserError(f"{path}: {key} should be a mapping of {parts}. {RETRAIN}")
    return spec | {"label": {"rehearsal": False} | spec["label"]}


def planned_run(spec: dict[str, Any], path: Path, progress: Mapping[str, object]) -> Run:
    swept = swept_values(spec, map(str, spec["swept"]))
    own = {"format": FORMAT, "swept": swept, "changed": " ".join(swept)} | _evaluation(spec)
    own |= {name: spec[name] or None for name in ("lag", "samplers")}
    places = {name: name for name in RUN_KEYS if name in spec}
    places |= {name: f"label.{name}" for name in (*LABELS, "rehearsal")}
    places |= {f"method_{name}": f"look.{name}" for name in LOOK}
    values = {name: value_at(spec, place) for name, place in places.items()}
    return parse(Run, {**values, **own, **progress}, str(path), RETRAIN, places)


def _evaluation(spec: dict[str, Any]) -> dict[str, object]:
    samples, sets = spec["eval_samples"], {str(name): one for name, one in spec["test_sets"].items()}
    named = {"test_sets": " ".join(sorted(sets)), "test_sets_digest": _digest(sets)} if sets else {}
    return {"eval_samples": None if samples == 1 else samples, **named}


def _digest(values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def swept_values(spec: dict[str, Any], keys: Iterable[str]) -> dict[str, str]:
    # Before `loss` was a key, the method decided it.
    spec = {"loss": "reinforce" if spec.get("method") == "rtpg" else "clip"} | spec
    if TRIALS in spec["swept"]:
        spec = {TRIALS: spec["swept"][TRIALS]} | spec
    return {key: value_text(value_at(spec, key)) for key in sorted(keys) if key != TRIALS or key in spec}


def _state(folder: Path) -> str:
    if (folder / "result.json").exists():
        _document(folder / "result.json", "result")
        return "complete"
    return "partial" if (folder / "metrics.jsonl").exists() else "missing"


def inputs_digest(recorded: Identity) -> str:
    """Of the fingerprints that runs of every format have."""
    return _digest({name: digest for name, digest in recorded.fingerprints.items() if name != MODEL_FILES})


def _origin(folder: Path, spec: dict[str, Any]) -> tuple[Identity, dict[str, object]]:
    if not (path := folder / "provenance.json").exists():  # the run has not started
        return Identity(keys=spec), {}
    provenance = _document(path, "provenance")
    reasons = "\n".join(_reasons(provenance.get("accepted", []), path))
    recorded = Identity.recorded(provenance, spec, path, RETRAIN)
    ranks = value_at(provenance["starts"][-1], "hardware.ranks")
    return recorded, {
        "ranks": None if ranks == 1 else ranks,
        "inputs": inputs_digest(recorded),
        "warnings": "\n".join(read_warnings(folder)) or None,
        "commit": provenance["starts"][-1]["commit"],
        "accepted_changes": reasons or None,
    }


def _reasons(accepted: object, path: Path) -> Iterator[str]:
    """Each as one line, without the characters that a terminal would obey."""
    for change in accepted if isinstance(accepted, list) else [None]:
        if not (isinstance(change, dict) and isinstance(change.get("reason"), str)):
            raise UserError(f"{path}: accepted should be a list of mappings, each with a reason. {RETRAIN}")
        line = " ".join("".join(c if c.isprintable() else " " for c in change["reason"]).split())
        yield line[:LONGEST_REASON] + "…" * (len(line) > LONGEST_REASON) or "no reason given"


def _read_curve(path: Path, run: Run) -> list[Point]:
    curve, last_iteration, evaluating, surprisals = [], None, 0.0, []
    stopwatches: dict[str, float] = {}
    for place, row in _rows(path):
        last_iteration = row.get("iteration")
        if "surprisal" in row:  # an iteration that trained on no fresh episode has none
            surprisals.append(_number(row, "surprisal"))
        for name in STOPWATCHES:
            if name in row:
                stopwatches[name] = stopwatches.get(name, 0) + _number(row, name)
        evaluated = [key for key in row if key.startswith("eval_") and row[key] is not None]
        measured = {column_of(key.removeprefix("eval_")): key for key in evaluated}
        if measured:
            evaluating += _number(row, "time_evaluate")
            if not math.isnan(training := _number(row, "time_total") - evaluating):
                row["train_seconds"] = round(max(0.0, training), 3)
            row |= {name: round(total, 3) for name, total in stopwatches.items()}
            mean = fmean(surprisals or [math.nan])
            row["surprisal"] = None if math.isnan(mean) else float(f"{mean:.6g}")
            surprisals.clear()
            keys = PROGRESS | EVALUATION | {"surprisal": "surprisal"} | measured
            values = run.identity | {column: row[key] for column, key in keys.items() if key in row}
            curve.append(parse(Point, values, place, RETRAIN, keys))
    if last_iteration != run.iterations:
        raise UserError(
            f"{path} ends at iteration {last_iteration}, but its run is marked as finished "
            f"and has {run.iterations} iterations. {RETRAIN}"
        )
    unstarted = [[name for name in stopwatches if getattr(point, name) is None] for point in curve]
    return [p.model_copy(update=dict.fromkeys(names, 0.0)) for p, names in zip(curve, unstarted, strict=True)]


def _number(row: dict[str, Any], key: str) -> float:
    """NaN, which spoils every later total, where the run did not record it."""
    return row[key] if isinstance(row.get(key), int | float) else math.nan


def _read_drifts(path: Path, run: Run) -> list[DriftRecord]:
    if not path.exists():  # the run replayed nothing
        return []
    bins = _document(path, "staleness").get("bins")
    if not (isinstance(bins, list) and all(isinstance(values, dict) for values in bins)):
        raise UserError(f"{path}: bins should be a list of mappings. {RETRAIN}")
    return [
        parse(DriftRecord, values | run.identity, f"{path}, bin {n}", RETRAIN, {}).rounded()
        for n, values in enumerate(bins, 1)
    ]


def _read_samples(folder: Path, run: Run) -> Iterator[Sample]:
    for moment in ("start", "final"):
        for number, (place, row) in enumerate(islice(_rows(folder / f"{moment}.jsonl"), EPISODES)):
            check_format(place, row.get("format"), NEWEST_FORMATS["episode"], RETRAIN)
            sample = parse(
                Sample, row | run.identity | {"moment": moment, "number": number}, place, RETRAIN, {}
            )
            yield abridged(sample, folder, RETRAIN)


def _rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    lines = _read(path).splitlines(keepends=True)
    if lines and not lines[-1].endswith((b"\n", b"}")):
        lines.pop()  # torn by a crash; the caller notices if the run needed it
    return json_rows(lines, path, RETRAIN)


def _document(path: Path, kind: str) -> dict[str, Any]:
    values = parse_mapping(_read(path), json.loads, str(path), RETRAIN)
    check_format(path, values.get("format"), NEWEST_FORMATS[kind], RETRAIN)
    return values


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. {RETRAIN}") from None
