"""Works out which trials and runs a study needs, given the choices that are already made or published."""

from pathlib import Path

from freshper.config import yaml_files
from freshper.config.spec import RunSpec
from freshper.config.study import Study
from freshper.errors import UserError
from freshper.io import write_text
from freshper.runs.folder import RunFolder
from freshper.runs.identity import SAME_SETTING, conflicts, listing
from freshper.runs.provenance import current_identity
from freshper.tuning.published import find_published
from freshper.tuning.records import (
    CANDIDATES,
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
from freshper.tuning.searches import (
    Search,
    fixed_values,
    plan_search,
    runs_folder,
    search_folder,
    searches_of,
)
from freshper.tuning.tune import read_tune

_RENAME = "give the study another name (--config name=NEW)"


class Tuning:
    """A study's searches, and how far each has come. An untuned study has none, and only `runs`."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self.searches = {search.folder: search for search in searches_of(study)}
        self.reused = self._published_choices() if study.grid.reuse_tuning else {}
        """The published records of the searches that need no trials, by folder."""
        self.runs = {} if self.searches else study.runs()
        """Every trial and run to be trained, by folder."""
        self.unchosen: set[Path] = set()
        """The runs whose values are still to be selected. Their specs in `runs` only size their jobs."""
        for folder, search in self.searches.items():
            if folder not in self.reused:
                self.runs |= search.trials()
        for search in self.searches.values():
            winner = self.winner(search)
            self.runs |= search.runs(winner or 1)
            if not winner:
                self.unchosen.update(search.runs(1))

    def winner(self, search: Search) -> int | None:
        """Return the number of the winning trial, if one has been chosen among the search's present ones."""
        chosen = self.reused.get(search.folder) or read_record(search.folder / WINNER)
        if chosen and chosen.has_the_trials_of(self._record(search)):
            return chosen.winner
        return None

    def current_spec(self, run: Path, stored: RunSpec) -> RunSpec | None:
        """Return the spec that the study gives a stored run, or None until its winner is chosen."""
        folder = search_folder(run)
        recorded = read_record(folder / SEARCH)
        if not recorded:
            raise UserError(
                f"{run} was not chosen by a search: {folder / SEARCH} is missing. "
                f"Restore it, delete the run, or {_RENAME}."
            )
        search = self.searches.get(folder)
        if not search:  # the command has left its method out
            tune = read_tune(self._study)
            trials = len(recorded.trials) if recorded.is_larger else tune.trials
            search = plan_search(self._study, tune, stored.env, stored.method, trials)
        if not recorded.has_the_trials_of(self._record(search)) and RunFolder(run).has_results():
            raise UserError(
                f"{run} was chosen among other trials than the study now has. Put back its tune block and "
                f"iterations, or {_RENAME}. To choose again with the finished trials, delete {run.parent}."
            )
        winner = self.winner(search)
        return search.winning_spec(winner).with_seed(stored.seed) if winner else None

    def stale(self) -> list[Search]:
        """Return the searches whose choice was made among other trials than they now have."""
        chosen = [search for folder, search in self.searches.items() if (folder / WINNER).exists()]
        return [search for search in chosen if not self.winner(search)]

    def forget_stale_choices(self) -> None:
        """Call this only once `current_spec` has found that no run rests on them."""
        for search in self.stale():
            (search.folder / WINNER).unlink()
            for spec_file in runs_folder(search.folder).glob("*/spec.yaml"):
                spec_file.unlink()

    def freeze(self) -> None:
        """Write what the job `select` will read, and the choices that are reused."""
        for folder, search in self.searches.items():
            specs = [search.winning_spec(n).model_dump() for n in range(1, len(search.candidates) + 1)]
            write_text(folder / CANDIDATES, yaml_files.dump({"seeds": search.reported_seeds, "specs": specs}))
            write_records(folder / SEARCH, [self._record(search)])
        for folder, record in self.reused.items():
            if not (folder / WINNER).exists():
                write_records(folder / WINNER, [record])
        gather(self._study.results)

    def _published_choices(self) -> dict[Path, SearchRecord]:
        name = self._study.grid.name
        home = find_published(name)
        if not home:
            raise UserError(f"reuse_tuning: no tuned study is published as {name}. Drop the key.")
        published = {record.name: record for record in read_records(home / FILE) if record.winner}
        reused = {}
        for folder, search in self.searches.items():
            ours = self._record(search)
            theirs = published.get(ours.name)
            if not theirs:
                continue
            if not theirs.has_the_trials_of(ours) or theirs.study_keys() != ours.study_keys():
                raise UserError(
                    f"reuse_tuning: {home} tuned {ours.name} with other keys or trials than the study now "
                    "has. Put back the published ones, or drop reuse_tuning."
                )
            found = conflicts(theirs.made_with, current_identity(search.spec, {}), SAME_SETTING)
            if found:
                raise UserError(
                    f"reuse_tuning: {home} tuned {ours.name} with something that has since changed:"
                    f"{listing(found)}\nPut that back, or drop reuse_tuning and {_RENAME}."
                )
            local = read_record(folder / WINNER)
            if local and local != theirs:
                raise UserError(
                    f"reuse_tuning: {folder} has made a choice of its own. Drop the key, or move "
                    f"{self._study.results} away."
                )
            # A choice that was made here keeps its trials, since other inputs would rerun its jobs.
            if not (local and all(RunFolder(trial).is_finished() for trial in search.trials())):
                reused[folder] = theirs
        return reused

    def _record(self, search: Search) -> SearchRecord:
        """Return the search's record as it is before any trial has run."""
        study, spec = self._study, search.spec
        protocol = {"scale": study.grid.scale} | study.keys_given(spec.env) | fixed_values(study)
        protocol["tune"] = read_tune(study).model_dump(include={"trials", "seeds", "space"})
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
            protocol=yaml_files.dump(protocol),
            trials=[TrialRecord(values=candidate.values) for candidate in search.candidates],
        )
