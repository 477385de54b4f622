"""Gathers a study's runs into `runs.csv`, `curves.csv`, `staleness.csv` and `samples.jsonl`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from freshper.results.csv_files import write_csv
from freshper.results.records import FORMAT, SPARSE_COLUMNS, DriftRecord, Point, R, Record, Run
from freshper.results.run_files import StoredRun, read_runs, swept_values
from freshper.results.samples import exhibited, write_samples
from freshper.runs.cures import Cures
from freshper.runs.identity import Conflict, Member, check_together
from freshper.swept import splits_a_setting
from freshper.tuning.records import gather


def collect(study_folder: Path) -> None:
    """Gather the runs under `study_folder/runs/` into the few small files that `draw` reads.

    `runs.csv` lists every planned run. `curves.csv`, `staleness.csv` and `samples.jsonl` hold what the
    finished ones measured. A damaged run, or two that cannot be compared, raise `UserError`.

    Example:
        collect(Path("results/quick"))
        curves = pandas.read_csv("results/quick/curves.csv")
        print(curves.groupby(["env", "arm", "iteration"]).success.mean())
    """
    stored = list(read_runs(study_folder).values())
    check_runs(study_folder, stored, partial(cure_within, study_folder))
    write_study(study_folder, stored)


def cure_within(study_folder: Path, found: list[Conflict]) -> str:
    cures = Cures.of_study(study_folder).text(found)
    return f"{cures}\nTo keep both kinds of run, move one out of {study_folder}."


def check_runs(folder: Path, stored: Iterable[StoredRun], cure: Callable[[list[Conflict]], str]) -> None:
    """The finished runs, and the trials that chose their values if `folder` records any."""
    members = []
    for one in stored:
        if (run := one.run).is_complete:
            values = sorted((key, value) for key, value in run.swept.items() if splits_a_setting(key))
            members.append(Member(run.run_name, (run.env, *values), run.arm, one.identity))
    for search in gather(folder):
        if search.winner:
            members.append(Member(f"the trials of {search.name}", search.name, search.arm, search.made_with))
    check_together(members, cure)


def write_study(folder: Path, stored: Sequence[StoredRun]) -> None:
    shown = exhibited(one.run for one in stored if one.samples)
    runs, points, drifts, samples = [], [], [], []
    for one, swept in zip(stored, _swept_beside_the_others(stored), strict=True):
        runs += renamed([one.run], swept)
        points += renamed(one.points, swept)
        drifts += renamed(one.drifts, swept)
        samples += renamed(one.samples if one.run in shown else [], swept)
    _write(folder / "curves.csv", points, Point)
    _write(folder / "runs.csv", runs, Run)
    if drifts:
        _write(folder / "staleness.csv", drifts, DriftRecord)
    else:
        (folder / "staleness.csv").unlink(missing_ok=True)
    write_samples(folder / "samples.jsonl", samples)


def renamed(records: Sequence[R], swept: dict[str, str]) -> list[R]:
    return [record.model_copy(update={"format": FORMAT, "swept": swept}) for record in records]


def _write(path: Path, records: Sequence[Record], kind: type[Record]) -> None:
    columns = [
        "format",
        "env",
        "arm",
        *(name for name in kind.model_fields if name not in ("swept", *SPARSE_COLUMNS)),
    ]
    write_csv(path, [record.as_row() for record in records], columns)


def _swept_beside_the_others(stored: Sequence[StoredRun]) -> list[dict[str, str]]:
    """A spec names only the keys that a sweep changed. The runs beside it have values for those too."""
    keys: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    for one in stored:
        for key in one.run.swept:
            keys[one.run.env, None if splits_a_setting(key) else one.run.method].add(key)
    return [
        swept_values(one.spec, keys[one.run.env, None] | keys[one.run.env, one.run.method]) for one in stored
    ]
