"""Sets a study's searches against what its folder holds, and writes what the job `select` will read."""

from collections.abc import Iterator
from pathlib import Path

from freshper.config import yaml_files
from freshper.config.searches import TrialSearch, runs_folder, search_folder
from freshper.config.spec import RunSpec
from freshper.config.study import Study
from freshper.errors import UserError
from freshper.io import write_text
from freshper.runs.folder import RunFolder
from freshper.runs.identity import SAME_SETTING, conflicts, listing
from freshper.runs.provenance import present
from freshper.tuning.published import find_published
from freshper.tuning.records import (
    FILE,
    SEARCH,
    WINNER,
    SearchRecord,
    TrialRecord,
    gather,
    read_record,
    read_records,
    write_records,
)
from freshper.tuning.selection import CANDIDATES

_ELSEWHERE = "give the study another name (--config name=NEW)"


class Tuning:
    def __init__(self, study: Study) -> None:
        self._study = study
        self.searches = {search.folder: search for search in study.searches}
        self.reused = dict(self._published_choices()) if study.grid.reuse_tuning else {}
        """The records of the searches that need no trials, by folder."""

    def winner(self, search: TrialSearch) -> int | None:
        chosen = self.reused.get(search.folder) or read_record(search.folder / WINNER)
        return chosen.winner if chosen and chosen.has_the_trials_of(self._record(search)) else None

    def spared_trials(self) -> set[Path]:
        """A method's second search may still need those of its first."""
        trials = {folder: search.trials() for folder, search in self.searches.items()}
        needed = {trial for folder, own in trials.items() if folder not in self.reused for trial in own}
        return {trial for folder in self.reused for trial in trials[folder]} - needed

    def chosen_runs(self) -> dict[Path, RunSpec]:
        return {
            folder: spec
            for search in self.searches.values()
            if (winner := self.winner(search))
            for folder, spec in search.runs(winner).items()
        }

    def asked_of(self, run: Path, stored: RunSpec) -> RunSpec | None:
        """The spec that this study gives a stored run, planned or not. None until its winner is chosen."""
        folder = search_folder(run)
        if not (begun := read_record(folder / SEARCH)):
            raise UserError(
                f"{run} was not chosen by a search: {folder / SEARCH} is missing. "
                f"Restore it, delete the run, or {_ELSEWHERE}."
            )
        tune = self._study.grid.tune
        assert tune
        trials = len(begun.trials) if begun.is_larger else tune.trials
        search = self.searches.get(folder) or self._study.search(stored.env, stored.method, trials)
        if not begun.has_the_trials_of(self._record(search)) and RunFolder(run).has_results():
            raise UserError(
                f"{run} was chosen among other trials than the study now has. Put back its tune block and "
                f"iterations, or {_ELSEWHERE}. To choose again with the finished trials, delete {run.parent}."
            )
        if not (winner := self.winner(search)):
            return None
        return next(iter(search.runs(winner).values())).model_copy(update={"seed": stored.seed})

    def forget_stale_choices(self) -> None:
        """Once `asked_of` has found that no run rests on them."""
        for search in self.stale():
            (search.folder / WINNER).unlink()
            for spec_file in runs_folder(search.folder).glob("*/spec.yaml"):
                spec_file.unlink()

    def stale(self) -> list[TrialSearch]:
        return [
            one for one in self.searches.values() if (one.folder / WINNER).exists() and not self.winner(one)
        ]

    def freeze(self) -> None:
        self._study.record_baseline()  # MOVED: into Plan.freeze
        for folder, search in self.searches.items():
            runs = [search.runs(number) for number in range(1, len(search.candidates) + 1)]
            specs = [next(iter(own.values())).model_dump() for own in runs]
            write_text(folder / CANDIDATES, yaml_files.dump({"seeds": search.reported_seeds, "specs": specs}))
            write_records(folder / SEARCH, [self._record(search)])
        for folder, record in self.reused.items():
            if not (folder / WINNER).exists():
                write_records(folder / WINNER, [record])
        gather(self._study.results)

    def _published_choices(self) -> Iterator[tuple[Path, SearchRecord]]:
        name = self._study.grid.name
        if not (home := find_published(name)):
            raise UserError(f"reuse_tuning: no tuned study is published as {name}. Drop the key.")
        published = {record.name: record for record in read_records(home / FILE) if record.winner}
        for folder, search in self.searches.items():
            ours = self._record(search)
            if not (theirs := published.get(ours.name)):
                continue
            if not theirs.has_the_trials_of(ours) or _keys(theirs) != _keys(ours):
                raise UserError(
                    f"reuse_tuning: {home} tuned {ours.name} with other keys or trials than the study now "
                    "has. Put back the published ones, or drop reuse_tuning."
                )
            if found := conflicts(theirs.made_with, present(search.spec, {}), SAME_SETTING):
                raise UserError(
                    f"reuse_tuning: {home} tuned {ours.name} with something that has since changed:"
                    f"{listing(found)}\nPut that back, or drop reuse_tuning and {_ELSEWHERE}."
                )
            if (own := read_record(folder / WINNER)) not in (None, theirs):
                raise UserError(
                    f"reuse_tuning: {folder} has made a choice of its own. Drop the key, or move "
                    f"{self._study.results} away."
                )
            # A choice that was made here keeps its trials, since other inputs would rerun its jobs.
            if not (own and all(RunFolder(trial).is_finished() for trial in search.trials())):
                yield folder, theirs

    def _record(self, search: TrialSearch) -> SearchRecord:
        spec, grid = search.spec, self._study.grid
        assert grid.tune
        tune = grid.tune.model_dump(include={"trials", "seeds", "space"})
        return SearchRecord(
            env=spec.env,
            arm=search.folder.name,
            method=spec.method,
            setting_title=spec.label.title,
            title=spec.look.title,
            metric=spec.label.metric,
            is_larger=search.is_larger,
            seeds=search.tuning_seeds,
            iterations=spec.iterations,
            protocol=yaml_files.dump({"scale": grid.scale, **self._study.keys_given(spec.env), "tune": tune}),
            trials=[TrialRecord(values=values) for values, _ in search.candidates],
        )


def _keys(record: SearchRecord) -> object:
    return yaml_files.parse(record.protocol, record.name)
