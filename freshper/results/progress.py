"""Writes and reads `unfinished.csv` and `replayed.csv`, which only figures use and are never published."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from pydantic import BaseModel

from freshper.errors import UserError
from freshper.results.collection import checked_rows
from freshper.results.csv_files import read_csv, write_csv
from freshper.results.rows import CurveRow, ReplayedRow, Row, RunName, names_of
from freshper.results.run_files import evaluations, json_lines
from freshper.runs.episode_log import read_episodes, read_uses

log = logging.getLogger(__name__)
MODELS: dict[str, type[BaseModel]] = {"unfinished": CurveRow, "replayed": ReplayedRow}


def write_progress(study_folder: Path, runs: dict[Path, Row]) -> None:
    """Write both files from the runs' folders, each of which comes with its row of `runs.csv`."""
    found: dict[str, list[Row]] = {name: [] for name in MODELS}
    for folder, run in runs.items():
        if run["state"] == "partial":
            found["unfinished"] += [names_of(run) | row for row in curve_so_far(folder)]
        try:
            found["replayed"] += [names_of(run) | row for row in _replayed(folder)]
        except UserError as error:  # no table depends on the log
            log.warning("Warning: a run is left out of the figure of replays. %s", error)
    for name, rows in found.items():
        if rows:
            write_csv(study_folder / f"{name}.csv", rows)
        else:
            (study_folder / f"{name}.csv").unlink(missing_ok=True)


def read_progress(study_folder: Path, name: str) -> pd.DataFrame:
    """Return the rows of one of the two files, or none if the study lacks it."""
    path, model = study_folder / f"{name}.csv", MODELS[name]
    if not path.exists():
        return pd.DataFrame(columns=[*RunName.model_fields, *model.model_fields])
    return pd.DataFrame(checked_rows(model, read_csv(path)))


def curve_so_far(folder: Path) -> list[Row]:
    """Return an unfinished run's evaluations. Damage gives only a warning, since no table needs them."""
    try:
        return evaluations(list(json_lines(folder / "metrics.jsonl")))
    except UserError as error:
        log.warning("Warning: an unfinished run is not drawn. %s", error)
        return []


def _replayed(folder: Path) -> Iterator[Row]:
    """Yield a run's replays by age, and its training episodes by how often they were replayed."""
    uses = read_uses(folder, columns=["episode", "is_replay", "age", "success"]).to_pandas()
    draws = uses[uses.is_replay]
    if draws.empty:
        return
    # The uses lack the episodes that were never trained on, and the episodes may be only a sample.
    logged = read_episodes(folder, pc.field("kind") == "train", ["episode", "success"]).to_pandas()
    played = pd.concat([uses[["episode", "success"]], logged], ignore_index=True).drop_duplicates("episode")
    replays = played.episode.map(draws.episode.value_counts()).fillna(0)
    for by, bins in (
        ("age", draws.assign(value=draws.age).groupby(np.frexp(draws.age)[1])),
        ("replays", played.assign(value=replays).groupby(replays)),
    ):
        totals = bins.agg(value=("value", "mean"), total=("success", "size"), solved=("success", "sum"))
        yield from totals.round(3).assign(by=by).to_dict("records")
