"""A study as jobs and files. Building it checks everything that can be checked before a job starts."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from freshper.config.searches import TRIALS, search_folder
from freshper.config.spec import RunSpec
from freshper.config.study import Study
from freshper.errors import UserError
from freshper.runs.continuing import carry_over, check_spec
from freshper.runs.folder import RunFolder
from freshper.runs.needs import warn_of_unmet_needs
from freshper.runs.start_weights import RECORD, needs_warm_start, setup_folder
from freshper.tuning import published
from freshper.tuning.planning import Tuning
from freshper.tuning.records import SEARCH, WINNER
from freshper.workflow import as_typed, container
from freshper.workflow.jobs import Job
from freshper.workflow.site import Site
from freshper.workflow.sizing import Sizing

FETCHED = "fetched.json"
_JOB_FILES = ("result.json", "train.log", RECORD, "warm_start.log")
_SEARCH_FILES = (WINNER, "select.log")


def prefer_this_python() -> None:
    """Jobs call `python`. Make that the one which runs Snakemake, even if its environment is not active."""
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])


@contextmanager
def exiting_on_user_errors() -> Iterator[None]:
    """Snakemake would add a traceback."""
    try:
        yield
    except UserError as error:
        sys.exit(f"Error: {error}")


def _is_extended(run: RunFolder, spec: RunSpec) -> bool:
    return any(int(path.name) < spec.iterations for path in run.saved())


def _with_nulls(typed: Any) -> Any:
    """Snakemake reads `null` on its command line as text."""
    if isinstance(typed, Mapping):
        return {key: _with_nulls(value) for key, value in typed.items()}
    if isinstance(typed, list):
        return [*map(_with_nulls, typed)]
    return None if typed == "null" else typed


def setup_job_folder(results: Path, spec: RunSpec) -> Path:
    """Each study has its own, or Snakemake would lock a second study out of a warm start that both need.

    A study that was begun without them keeps the shared folder, since other inputs would rerun its jobs.
    """
    own = (results / "setups").exists() or not (results / "runs").exists()
    return results / "setups" / setup_folder(spec).name if own else setup_folder(spec)


class FrozenPlan:
    """The plan as a queued job sees it: from frozen files alone, whatever became of the study file."""

    def spec(self, folder: str) -> RunSpec:
        return RunSpec.read(RunFolder(Path(folder)).spec_file)

    def job(self, folder: str) -> Job:
        return Job.frozen(Path(folder))

    def needs(self, folder: str) -> list[str]:
        """The files that a run waits for."""
        run, spec = Path(folder), self.spec(folder)
        setup = setup_job_folder(run.parents[3], spec) / (RECORD if needs_warm_start(spec) else FETCHED)
        is_chosen = run.parents[2].name != TRIALS and self.has_search(search := search_folder(run))
        return [str(setup), str(search / WINNER)] if is_chosen else [str(setup)]

    def has_search(self, folder: Path) -> bool:
        return (folder / SEARCH).exists()

    def trial_results(self, search: str) -> list[str]:
        """No queued job selects."""
        return []

    def admit(self, *targets: str) -> None:
        """Called as Snakemake considers a job. A queued job was checked before it was sent."""

    def inputs(self, rule: str) -> Callable[[Any], list[str]]:
        def look_up(wildcards: Any) -> list[str]:
            folder = wildcards.folder
            if rule == "fetch":
                self.admit()
                return []
            if rule == "select":
                self.admit(f"{folder}/{WINNER}")
                return self.trial_results(folder)
            self.admit(f"{folder}/{'result.json' if rule == 'train' else RECORD}")
            return self.needs(folder) if rule == "train" else [f"{folder}/{FETCHED}"]

        return look_up

    def threads(self, wildcards: Any) -> int:
        spec, job = self.spec(wildcards.folder), self.job(wildcards.folder)
        own = (spec.threads or 0) * (1 + spec.samplers)
        return own or (job.cpus if job.shares_machine else os.cpu_count()) or 1

    def resources(self) -> dict[str, Callable[[Any], Any]]:
        def look_up(name: str) -> Callable[[Any], Any]:
            return lambda wildcards: self.job(wildcards.folder).resources()[name]

        return {name: look_up(name) for name in Job().resources()}


class Plan(FrozenPlan):
    def __init__(self, config: Mapping[str, Any], site: Site | None = None) -> None:
        keys = _with_nulls(config)
        typed = {key: keys.pop(key) for key in as_typed.of_jobs(keys)}
        self.site = site or Site()
        self.study = Study.load(keys.pop("study", "quick"), keys)
        planned = self.study.runs()
        self.tuning = Tuning(self.study)
        spared, chosen = self.tuning.spared_trials(), self.tuning.chosen_runs()
        self.runs = {folder: spec for folder, spec in planned.items() if folder not in spared} | chosen
        self.unchosen = {
            folder for search in self.study.searches for folder in search.runs(1)
        } - chosen.keys()
        """The runs whose values are still to be selected. Their specs here only size their jobs."""
        warn_of_unmet_needs(spec for spec in self.runs.values() if spec.seed == self.study.grid.seeds[0])
        self.setups = {setup_job_folder(self.study.results, spec): spec for spec in self.runs.values()}
        sizing = Sizing(self.study, typed, self.site)
        self.jobs = {
            folder: sizing.job(rule, folder, spec)
            for rule, specs in (("train", self.runs), ("warm_start", self.setups))
            for folder, spec in specs.items()
        }
        self.in_use = False
        """Whether Snakemake has considered a job of the study. `figures` and --unlock do not."""

    @classmethod
    def or_exit(cls, config: Mapping[str, Any], check_stored_runs: bool, words: Iterable[str] = ()) -> Self:
        """For the Snakefiles that earlier releases of `freshper init` laid out."""
        with exiting_on_user_errors():
            plan = cls(config)
            plan.check_targets(words)
            if check_stored_runs:
                plan.stored_runs()
            return plan

    def admit(self, *targets: str) -> None:
        with exiting_on_user_errors():
            self.check_targets(targets)
            if not self.in_use:
                self.stored_runs()
                self.check_gpus()
                for shipped, spec in self._published_weights().items():
                    published.check_weights(shipped, spec)
                for image in filter(None, {job.container for job in self.jobs.values()}):
                    container.check(image)
        self.in_use = True

    def check_gpus(self) -> None:
        for folder, spec in self.runs.items():
            job = self.jobs[folder]
            if spec.device == "cuda" and not job.gpus and (self.site.submits or job.shares_machine):
                raise UserError(
                    f"{spec.env} has device: cuda, but its job for {spec.model} has gpus: 0. "
                    "Give it GPUs in cluster.yaml or with --config gpus=1, or set device=cpu."
                )

    def rule(self, folder: Path) -> str | None:
        """The rule whose job this folder has, if it has one."""
        if folder in self.runs:
            return "train"
        return "warm_start" if needs_warm_start(self.setups[folder]) else None

    def spec(self, folder: str) -> RunSpec:
        return self.runs.get(Path(folder)) or self.setups[Path(folder)]

    def job(self, folder: str) -> Job:
        return self.jobs[Path(folder)]

    def has_search(self, folder: Path) -> bool:
        return folder in self.tuning.searches and folder not in self.tuning.reused

    def trial_results(self, search: str) -> list[str]:
        return [str(RunFolder(folder).result_file) for folder in self.tuning.searches[Path(search)].trials()]

    def results(self) -> list[str]:
        return [str(RunFolder(folder).result_file) for folder in self.runs]

    def check_targets(self, words: Iterable[str]) -> None:
        """Refuse a job outside the plan, for which Snakemake would print a traceback."""
        for target in (Path(word) for word in words if "/" in word and "=" not in word):
            planned = self.tuning.searches if target.name in _SEARCH_FILES else self.jobs
            if target.name in (*_JOB_FILES, *_SEARCH_FILES) and target.parent not in planned:
                raise UserError(
                    f"{target} belongs to no job of this study. Check --config, or list the jobs that are "
                    "left with `snakemake -n` and no target."
                )

    def reopen(self) -> None:
        """Before Snakemake looks for results. Those of runs to extend, and damaged ones, must not count."""
        if self.tuning.stale():
            self.stored_runs()
            self.tuning.forget_stale_choices()
        finished = {
            run: spec
            for folder, spec in self._known.items()
            if (run := RunFolder(folder)).result_file.exists()
        }
        if any(not run.is_finished() or _is_extended(run, spec) for run, spec in finished.items()):
            self.stored_runs()
            for run, spec in finished.items():
                carry_over(run, spec)

    def freeze(self) -> None:
        """Write what the jobs will read."""
        for shipped, spec in self._published_weights().items():
            published.install_weights(shipped, spec)
        for folder, spec in (self.setups | self.stored_runs() | self._known).items():
            if folder in self.runs:
                carry_over(RunFolder(folder), spec)
            RunFolder(folder).freeze(spec)
        for folder, job in self.jobs.items():
            if not RunFolder(folder).result_file.exists():
                job.freeze(folder)
        self.tuning.freeze()

    @property
    def _known(self) -> dict[Path, RunSpec]:
        return {folder: spec for folder, spec in self.runs.items() if folder not in self.unchosen}

    def _published_weights(self) -> dict[Path, RunSpec]:
        """A tuned study that has been published goes on from the weights that came with it."""
        home = published.find_published(self.study.grid.name) if self.study.grid.tune else None
        return {
            found: spec for spec in self.setups.values() if (found := published.shipped_weights(home, spec))
        }

    def stored_runs(self) -> dict[Path, RunSpec]:
        """What this study asks of the runs that its folder already has. Refuses any that began otherwise.

        Runs outside the plan count too, since the report covers the whole folder.
        """
        return self._stored_runs

    @cached_property
    def _stored_runs(self) -> dict[Path, RunSpec]:
        cure = (
            "To keep both, give the study another name (--config name=NEW). To replace the stored runs, "
            "delete the folder of each that differs. `per_env` changes one setting alone."
        )
        results, known, wanted = self.study.results, self._known, {}
        if (results / TRIALS).exists() and not self.study.grid.tune:
            raise UserError(
                f"{results} holds a tuned study, but this one has no tune block. "
                "Give it another name (--config name=NEW)."
            )
        trials = [folder for search in self.study.searches for folder in search.trials() if folder in known]
        for folder in [*(path.parent for path in sorted(results.glob("runs/*/*/*/spec.yaml"))), *trials]:
            if spec := known.get(folder) or self._outside_the_plan(folder):
                check_spec(RunFolder(folder), spec, cure)
                wanted[folder] = spec
        return wanted

    def _outside_the_plan(self, folder: Path) -> RunSpec | None:
        stored = RunSpec.read(RunFolder(folder).spec_file)
        if stored.env not in self.study.grid.envs:
            return None
        if self.study.grid.tune:
            return self.tuning.asked_of(folder, stored)
        spec = self.study.redo(stored)
        if keys := ", ".join(sorted(stored.swept.keys() - spec.swept.keys())):
            raise UserError(
                f"{folder} was swept to the {keys} that the study now gives its unswept runs, so it would be "
                "there twice. Take that value back, give the study another name, or delete the folder."
            )
        return spec
