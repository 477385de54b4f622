"""The record of a search, in its own folder and among the others in a study's `tuning.json`."""

import json
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import Literal, Self

from pydantic import FiniteFloat, model_validator

from freshper.errors import UserError, check_format
from freshper.io import parse_mapping, write_text
from freshper.runs.identity import FIRST_PROTOCOL, Identity
from freshper.schema import Config, validate

FORMAT = 2
FILE = "tuning.json"
SEARCH, WINNER = "search.json", "winner.json"
"""A search's record before its trials, and after the choice."""
_CURE = "Restore the file."


class TrialRecord(Config):
    values: dict[str, str]
    curves: list[list[FiniteFloat] | None] = []
    """For each tuning seed, the setting's metric at every evaluation. None if the run diverged."""

    @property
    def finals(self) -> list[float]:
        """Empty if any of its runs diverged."""
        return [curve[-1] for curve in self.curves if curve] if all(self.curves) else []

    @property
    def score(self) -> float | None:
        return fmean(self.finals) if self.finals else None


class SearchRecord(Config):
    env: str
    arm: str
    method: str
    setting_title: str
    title: str
    metric: Literal["success", "score"]
    is_larger: bool
    seeds: list[int]
    iterations: int
    protocol: str
    """In YAML, the keys of a study that would tune another method alike."""
    trials: list[TrialRecord]
    # The choice fills in the rest.
    winner: int | None = None
    """The number of its trial, from 1."""
    edges: dict[str, Literal["lowest", "highest"]] = {}
    """The keys in which the winner has the last value that was tried, and could have had a further one."""
    commits: list[str] = []
    code: dict[str, str] = {}
    """Only format 1 wrote it. It is kept as it was written, and decides nothing."""
    made_with: Identity = Identity(protocol=FIRST_PROTOCOL)
    """What the trials shared, without the text of the code. Format 1 did not record it."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.winner is not None and not (1 <= self.winner <= len(self.trials) and self.best.finals):
            raise ValueError("winner: it must be the number of a trial that has a score")
        return self

    @property
    def name(self) -> str:
        return f"{self.env}/{self.arm}"

    @property
    def best(self) -> TrialRecord:
        assert self.winner
        return self.trials[self.winner - 1]

    def has_the_trials_of(self, other: Self) -> bool:
        ours, theirs = (
            (one.seeds, one.iterations, one.metric, [trial.values for trial in one.trials])
            for one in (self, other)
        )
        return ours == theirs


def write_records(path: Path, records: Iterable[SearchRecord]) -> None:
    """Each on one line, so that git shows what was added."""
    lines = [one.model_dump_json(exclude_defaults=True) for one in sorted(records, key=lambda one: one.name)]
    text = f'{{"format": {FORMAT}, "searches": [\n' + ",\n".join(lines) + "\n]}\n"
    if not path.exists() or path.read_bytes() != text.encode():
        write_text(path, text)


def read_records(path: Path) -> list[SearchRecord]:
    """None, if the file is absent."""
    if not path.exists():
        return []
    document = parse_mapping(path.read_bytes(), json.loads, str(path), _CURE)
    check_format(path, document.get("format"), FORMAT, _CURE)
    if not isinstance(searches := document.get("searches"), list):
        raise UserError(f"{path}: searches should be a list. {_CURE}")
    try:
        return [validate(SearchRecord, one, f"{path}, search {n}") for n, one in enumerate(searches, 1)]
    except UserError as error:
        raise UserError(f"{error}. {_CURE}") from None


def read_record(path: Path) -> SearchRecord | None:
    return next(iter(read_records(path)), None)


def gather(study: Path) -> list[SearchRecord]:
    """A study's records, with `tuning.json` brought up to date where the searches' own folders are there."""
    if folders := [path.parent for path in study.glob(f"trials/*/*/{SEARCH}")]:
        records = (read_record(folder / WINNER) or read_record(folder / SEARCH) for folder in folders)
        write_records(study / FILE, filter(None, records))
    return read_records(study / FILE)
