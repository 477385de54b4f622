"""Writes and reads a study's `runs.csv`, `curves.csv`, `staleness.csv` and `samples.jsonl`."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from freshper.errors import UserError, check_format
from freshper.io import json_rows, write_text
from freshper.results.csv_files import REBUILD, compressed, read_csv, write_csv
from freshper.results.rows import (
    FORMAT,
    SWEPT,
    CurveRow,
    Row,
    RunName,
    RunRow,
    SampleRow,
    StalenessRow,
    StudyRows,
    arm_values,
    checked,
    name_columns,
    run_name,
    setting_values,
    swept_columns,
    swept_values,
)
from freshper.results.run_files import StoredRun, read_runs, values_in_spec
from freshper.results.samples import runs_to_show
from freshper.runs.folder import RerunCommands
from freshper.runs.identity import ComparedRun, Conflict, check_together
from freshper.tuning.records import gather


def runs_of_study(folder: Path) -> dict[Path, StoredRun]:
    """Read every run in a study's folder, and check that they may stand in one report."""
    stored = read_runs(folder)
    check_runs(folder, stored.values(), partial(_cure, folder))
    return stored


def _cure(folder: Path, found: list[Conflict]) -> str:
    return (
        f"{RerunCommands.of_study(folder).text(found)}\nTo keep both kinds of run, move one out of {folder}."
    )


def check_runs(folder: Path, stored: Iterable[StoredRun], cure: Callable[[list[Conflict]], str]) -> None:
    """Refuse finished runs that cannot be compared with each other, or with the trials that tuned them."""
    members = []
    for one in stored:
        if one.is_complete:
            setting = (one.run["env"], *setting_values(one.run).items())
            members.append(ComparedRun(one.name, setting, one.run["arm"], one.identity))
    for search in gather(folder):
        if search.winner:
            members.append(
                ComparedRun(f"the trials of {search.name}", search.name, search.arm, search.made_with)
            )
    check_together(members, cure)


def rows_of(stored: Sequence[StoredRun]) -> StudyRows:
    """Return the rows of a study's files.

    A spec names only the keys that a sweep changed. Here each run also gets its values of the keys that were
    swept for other runs of its setting or its method.
    """
    setting_keys: dict[str, set[str]] = defaultdict(set)
    method_keys: dict[tuple[str, str], set[str]] = defaultdict(set)
    for one in stored:
        setting_keys[one.run["env"]].update(setting_values(one.run))
        method_keys[one.run["env"], one.run["method"]].update(arm_values(one.run))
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
    """Write a study's files, and remove those of them that would have no rows."""
    write_csv(folder / "curves.csv", rows.curves, [*RunName.model_fields, *CurveRow.model_fields])
    write_csv(folder / "runs.csv", rows.runs, [*RunName.model_fields, *RunRow.model_fields])
    if rows.staleness:
        write_csv(
            folder / "staleness.csv", rows.staleness, [*RunName.model_fields, *StalenessRow.model_fields]
        )
    else:
        (folder / "staleness.csv").unlink(missing_ok=True)

    lines = []
    for row in rows.samples:
        sample = {key: value for key, value in row.items() if not key.startswith(SWEPT)}
        lines.append(json.dumps(sample | {"swept": swept_values(row)}) + "\n")
    if lines:
        write_text(folder / "samples.jsonl", "".join(lines))
    else:
        (folder / "samples.jsonl").unlink(missing_ok=True)


def read_study(folder: Path) -> StudyRows:
    """Read and check the rows of a study's files."""
    runs = _checked_rows(RunRow, read_csv(folder / "runs.csv"))
    if not runs:
        raise UserError(f"{folder / 'runs.csv'} lists no runs. {REBUILD}")
    rows = StudyRows(runs, _checked_rows(CurveRow, read_csv(folder / "curves.csv")), [], [])

    staleness = folder / "staleness.csv"
    if not staleness.exists():
        staleness = compressed(staleness)
    if staleness.exists():
        rows.staleness.extend(_checked_rows(StalenessRow, read_csv(staleness)))

    samples = folder / "samples.jsonl"
    if samples.exists():
        for place, values in json_rows(samples.read_bytes().splitlines(), samples, REBUILD):
            swept = values.pop("swept", {})
            if not isinstance(swept, dict):
                raise UserError(f"{place}: swept should be a mapping of keys to values. {REBUILD}")
            rows.samples.extend(_checked_rows(SampleRow, [(place, values | swept_columns(swept))]))
    return rows


def _checked_rows(model: type[BaseModel], lines: Iterable[tuple[str, Row]]) -> list[Row]:
    rows, name_fields = [], set(RunName.model_fields)
    names: Row = {}
    previous = None
    for place, values in lines:
        own = {key: values.pop(key) for key in list(values) if key in name_fields or key.startswith(SWEPT)}
        if own != previous:  # a run's rows follow each other, so its name is checked once
            names, previous = _checked_names(own, place), own
        rows.append(names | checked(model, values, place, REBUILD))
    return rows


def _checked_names(values: Row, place: str) -> Row:
    check_format(place, values.get("format"), FORMAT, REBUILD)
    run = checked(RunName, values, place, REBUILD)
    # A spreadsheet writes true as TRUE and 1.0 as 1, but it leaves the text of `arm` alone.
    swept = {key: {"TRUE": "true", "FALSE": "false"}.get(v, v) for key, v in swept_values(values).items()}
    names = name_columns(run, swept)
    return names | {"arm": run["arm"] or names["arm"]}


def by_run(rows: list[Row]) -> dict[str, list[Row]]:
    """Return each run's rows without the columns that name it."""
    grouped = defaultdict(list)
    for row in rows:
        own = {key: row[key] for key in row if key not in RunName.model_fields and not key.startswith(SWEPT)}
        grouped[run_name(row)].append(own)
    return grouped
