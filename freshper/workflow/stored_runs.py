"""Sets all that a study's folder holds against what the study would make now.

Runs outside the plan count too, since the report covers the whole folder.
"""

import sys
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from freshper.config.searches import TRIALS, runs_folder
from freshper.config.spec import RunSpec
from freshper.config.study import Study
from freshper.config.tune import MORE_TRIALS
from freshper.errors import UserError
from freshper.runs import inputs
from freshper.runs.continuing import Review, set_aside
from freshper.runs.folder import RunFolder
from freshper.runs.identity import Conflict, Identity
from freshper.runs.provenance import own_code, present
from freshper.runs.start_weights import RECORD, setup_folder
from freshper.tuning.planning import Tuning
from freshper.tuning.records import FILE, SEARCH, WINNER, read_record
from freshper.tuning.selection import CANDIDATES

_REPORT = ("report.html", "tables", "runs.csv", "curves.csv", "staleness.csv", "samples.jsonl", FILE)


class StoredRuns:
    def __init__(
        self, study: Study, tuning: Tuning, planned: Mapping[Path, RunSpec], unchosen: Collection[Path]
    ) -> None:
        self._study, self._tuning, self._planned = study, tuning, planned
        results = study.results
        if (results / TRIALS).exists() and not study.grid.tune:
            raise UserError(
                f"{results} holds a tuned study, but this one has no tune block. "
                "Give it another name (--config name=NEW)."
            )
        self.wanted: dict[Path, RunSpec] = {}
        """The spec that the study gives each stored run, if it gives it one."""
        others, misfits = {}, {}
        for file in sorted(
            [*results.glob("runs/*/*/*/spec.yaml"), *results.glob(f"{TRIALS}/*/*/*/spec.yaml")]
        ):
            folder = file.parent
            try:
                stored = None if folder in planned else RunSpec.read(file)
                if spec := self._outside_the_plan(folder, stored) if stored else planned[folder]:
                    self.wanted[folder] = spec
                elif stored:
                    others[folder] = stored
            except UserError as error:
                misfits[folder] = [Conflict(str(error))]

        left = [folder for folder in (*planned, *unchosen) if not RunFolder(folder).is_finished()]
        asked = self._identities(settings_left={folder.parents[1].name for folder in left})
        for folder, spec in others.items():  # their own values and data are not at issue
            asked[folder] = Identity(code=own_code(spec)) if RunFolder(folder).has_trained() else Identity()
        choices = {}
        for folder, search in tuning.searches.items():
            if folder not in tuning.reused and (record := read_record(folder / WINNER)):
                choices[folder] = record.made_with
                tried = [asked[trial] for trial in search.trials() if trial in asked]
                asked[folder] = (tried[0] if tried else present(search.spec, {})).model_copy(
                    update={"keys": {}}
                )
        self.review = Review(asked, choices)
        self.review.stale |= misfits

    def _outside_the_plan(self, folder: Path, stored: RunSpec) -> RunSpec | None:
        if stored.env not in self._study.grid.envs or folder.parents[2].name == TRIALS:
            return None
        if self._study.grid.tune:
            return self._tuning.asked_of(folder, stored)
        spec = self._study.redo(stored)
        if keys := ", ".join(sorted(stored.swept.keys() - spec.swept.keys())):
            raise UserError(
                f"{folder} was swept to the {keys} that the study now gives its unswept runs, so it would be "
                "there twice. Take that value back, or give the study another name."
            )
        return spec

    def _identities(self, settings_left: Collection[str]) -> dict[Path, Identity]:
        """Of the runs that have begun. Data and weights are looked at once for each setting."""
        by_setting = defaultdict(list)
        for folder, spec in self.wanted.items():
            if RunFolder(folder).has_results():
                by_setting[inputs.setting_of(spec)].append(folder)
        asked = {}
        for folders in by_setting.values():
            spec, goes_on = self.wanted[folders[0]], folders[0].parents[1].name in settings_left
            runs = [*map(RunFolder, folders)]
            is_read = goes_on or inputs.may_have_changed(spec, runs)
            data = inputs.data_fingerprints(spec, runs) if is_read else {}
            shared = present(spec, data, with_warm_start=goes_on)
            for folder in folders:
                own = self.wanted[folder]
                asked[folder] = shared.model_copy(update={"keys": own.model_dump(), "code": own_code(own)})
        return asked

    def set_aside(self, planned: Collection[Path]) -> None:
        """The stale runs, all that rests on them, and the report that shows them."""
        results, searches = self._study.results, set()
        for folder in self.review.stale:
            if TRIALS in (folder.parents[1].name, folder.parents[2].name):
                searches |= _searches_of(folder if folder in self._tuning.searches else folder.parent)
        runs = {folder for folder in self.review.stale if folder not in self._tuning.searches}
        runs |= {run for search in searches for run in runs_folder(search).glob("seed*")}
        if live := [run for run in runs if RunFolder(run).is_live()]:
            raise UserError(f"{live[0]} is being trained. Wait for it or stop it; see `freshper status`.")
        # What rests on something goes before it, so that an interruption leaves what is still stale.
        paths = [results / name for name in _REPORT]
        paths += sorted(run for run in runs if run.parents[2].name != TRIALS)
        paths += [search / name for search in searches for name in (WINNER, SEARCH, CANDIDATES)]
        paths += sorted(run for run in runs if run.parents[2].name == TRIALS)
        kept = set_aside(results, paths)
        # A setting with nothing left may need other data and weights. Their jobs find out which.
        emptied = {setup_folder(spec).name for run, spec in self.wanted.items() if run in runs}
        emptied -= {
            setup_folder(spec).name for run, spec in self.wanted.items() if RunFolder(run).has_results()
        }
        for name in emptied:
            for file in ("fetched.json", RECORD):
                (results / "setups" / name / file).unlink(missing_ok=True)
        print(f"Moved {len(runs)} runs that are out of date to {kept}.", file=sys.stderr)
        if unplanned := sorted(runs.difference(planned)):
            print(
                f"This command does not train {len(unplanned)} of them, such as {unplanned[0]}.",
                file=sys.stderr,
            )


def _searches_of(search: Path) -> set[Path]:
    """A method's second search shares the trials of its first."""
    first = search.with_name(search.name.partition(f"-{MORE_TRIALS}_")[0])
    return {first, *first.parent.glob(f"{first.name}-{MORE_TRIALS}_*")}
