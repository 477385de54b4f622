"""Writes and reads a study's `runs.csv`, `curves.csv`, `staleness.csv` and `samples.jsonl`."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from pydantic import BaseModel

from freshper.errors import UserError, check_format
from freshper.io import json_rows, write_text
from freshper.results import rows as columns
from freshper.results.csv_files import REBUILD, compressed, read_csv, write_csv
from freshper.results.rows import Row, RunName, StudyRows, checked, is_name, name_columns, swept_values
from freshper.results.run_files import StoredRun, read_runs, runs_to_show, values_in_spec
from freshper.runs.folder import RerunCommands
from freshper.runs.identity import ComparedRun, Conflict, check_together
from freshper.tuning.records import gather

_BOOLEANS = {"TRUE": "true", "FALSE": "false"}


def runs_of_study(folder: Path) -> dict[Path, StoredRun]:
    """Read every run in a study's folder, and check that they may stand in one report."""

    def cure(found: list[Conflict]) -> str:
        commands = RerunCommands.of_study(folder).text(found)
        return f"{commands}\nTo keep both kinds of run, move one out of {folder}."

    stored = read_runs(folder)
    check_runs(folder, stored.values(), cure)
    return stored


def check_runs(folder: Path, stored: Iterable[StoredRun], cure: Callable[[list[Conflict]], str]) -> None:
    """Refuse finished runs that cannot be compared with each other, or with the trials that tuned them."""
    finished = [one for one in stored if one.is_complete]
    members = [
        ComparedRun(one.name, columns.setting_key(one.run), one.run["arm"], one.identity) for one in finished
    ]
    searches = [one for one in gather(folder) if one.winner]
    members += [
        ComparedRun(f"the trials of {one.name}", one.name, one.arm, one.made_with) for one in searches
    ]
    check_together(members, cure)


def rows_of(stored: Sequence[StoredRun]) -> StudyRows:
    """Return the rows of a study's files.

    A spec names only the keys that a sweep changed. Here each run also gets its values of the keys that were
    swept for other runs of its setting or its method.
    """
    setting_keys: dict[str, set[str]] = defaultdict(set)
    method_keys: dict[tuple[str, str], set[str]] = defaultdict(set)
    for one in stored:
        setting_keys[one.run["env"]].update(columns.setting_values(one.run))
        method_keys[one.run["env"], one.run["method"]].update(columns.arm_values(one.run))
    shown = runs_to_show([one.run for one in stored if one.samples])

    rows = StudyRows([], [], [], [])
    for one in stored:
        keys = setting_keys[one.run["env"]] | method_keys[one.run["env"], one.run["method"]]
        names = name_columns(one.run, values_in_spec(one.spec, keys))
        rows.runs.append(one.run | names)
        rows.curves.extend(names | row for row in one.curve)
        rows.staleness.extend(names | row for row in one.staleness)
        if one.name in shown:
            rows.samples.extend(names | row for row in one.samples)
    return rows


def write_study(folder: Path, rows: StudyRows) -> None:
    """Write a study's files. It has none for staleness or samples if there are no such rows."""
    for name in ("curves", "runs", "staleness"):
        path, own = folder / f"{name}.csv", getattr(rows, name)
        if own or name == "curves":
            write_csv(path, own, [*RunName.model_fields, *columns.MODELS[name].model_fields])
        else:
            path.unlink(missing_ok=True)
    lines = []
    for row in rows.samples:
        sample = {key: value for key, value in row.items() if not key.startswith(columns.SWEPT)}
        lines.append(json.dumps(sample | {"swept": swept_values(row)}) + "\n")
    if lines:
        write_text(folder / "samples.jsonl", "".join(lines))
    else:
        (folder / "samples.jsonl").unlink(missing_ok=True)


def read_study(folder: Path) -> StudyRows:
    """Read and check the rows of a study's files."""
    if not any((folder / name).exists() for name in ("runs", "runs.csv", "curves.csv")):
        raise UserError(f"{folder} has no runs.csv. Name the folder of a study, such as results/quick.")
    staleness, samples = folder / "staleness.csv", folder / "samples.jsonl"
    if not staleness.exists():
        staleness = compressed(staleness)
    rows = StudyRows(
        checked_rows(columns.RunRow, read_csv(folder / "runs.csv")),
        checked_rows(columns.CurveRow, read_csv(folder / "curves.csv")),
        checked_rows(columns.StalenessRow, read_csv(staleness) if staleness.exists() else []),
        checked_rows(columns.SampleRow, _read_samples(samples) if samples.exists() else []),
    )
    if not rows.runs:
        raise UserError(f"{folder / 'runs.csv'} lists no runs. {REBUILD}")
    return rows


def _read_samples(path: Path) -> Iterator[tuple[str, Row]]:
    for place, values in json_rows(path.read_bytes().splitlines(), path, REBUILD):
        swept = values.pop("swept", {})
        if not isinstance(swept, dict):
            raise UserError(f"{place}: swept should be a mapping of keys to values. {REBUILD}")
        yield place, values | columns.swept_columns(swept)


def checked_rows(model: type[BaseModel], lines: Iterable[tuple[str, Row]]) -> list[Row]:
    rows, previous = [], None
    for place, values in lines:
        own = {key: values.pop(key) for key in list(values) if is_name(key)}
        if own != previous:  # a run's rows follow each other, so its name is checked once
            check_format(place, own.get("format"), columns.FORMAT, REBUILD)
            run, previous = checked(RunName, own, place, REBUILD), own
            # A spreadsheet writes true as TRUE and 1.0 as 1, but it leaves the text of `arm` alone.
            swept = {key: _BOOLEANS.get(value, value) for key, value in swept_values(own).items()}
            names = name_columns(run, swept)
            names["arm"] = run["arm"] or names["arm"]
        rows.append(names | checked(model, values, place, REBUILD))
    return rows


def by_run(rows: list[Row]) -> dict[str, list[Row]]:
    """Return each run's rows without the columns that name it."""
    grouped = defaultdict(list)
    for row in rows:
        grouped[columns.run_name(row)].append({key: row[key] for key in row if not is_name(key)})
    return grouped
