"""A study as jobs and files. Building it checks everything that can be checked before a job starts."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from freshper.config.searches import TRIALS, search_folder
from freshper.config.spec import RunSpec
from freshper.config.study import Study
from freshper.errors import UserError
from freshper.runs.continuing import carry_over
from freshper.runs.cures import JOINING, Cures
from freshper.runs.folder import RunFolder
from freshper.runs.needs import check_needs
from freshper.runs.start_weights import RECORD, needs_warm_start, setup_folder
from freshper.swept import value_text
from freshper.tuning import published
from freshper.tuning.planning import Tuning
from freshper.tuning.records import SEARCH, WINNER
from freshper.workflow import as_typed, container
from freshper.workflow.jobs import Job
from freshper.workflow.site import Site
from freshper.workflow.sizing import Sizing
from freshper.workflow.stored_runs import StoredRuns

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


def _is_true(key: str, typed: object) -> bool:
    if str(typed).lower() not in ("true", "false"):
        raise UserError(f"{key}: expected true or false, not '{typed}'.")
    return str(typed).lower() == "true"


def _cures(config: Mapping[str, Any]) -> Cures:
    """From Snakemake's own command line, if this process is Snakemake."""
    if "snakemake" in Path(sys.argv[0]).parts[-2:]:
        return Cures.of_snakemake(["snakemake", *sys.argv[1:]])
    keys = [f"{key}={value_text(value)}" for key, value in config.items()]
    return Cures.of_snakemake(["snakemake", "--cores", "all", "--config", *keys])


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
    def __init__(
        self, config: Mapping[str, Any], site: Site | None = None, cures: Cures | None = None
    ) -> None:
        keys = _with_nulls(config)
        self._job_keys = {key: keys.pop(key) for key in as_typed.of_jobs(keys)}
        self._retrains = _is_true("retrain", keys.pop("retrain", False))
        self.site, self.cures = site or Site(), cures or _cures(config)
        self.study = Study.load(keys.pop("study", "quick"), keys)
        self._expand()
        check_needs(spec for spec in self.runs.values() if spec.seed == self.study.grid.seeds[0])
        self.in_use = False
        """Whether Snakemake has considered a job of the study. `figures` and --unlock do not."""

    def _expand(self) -> None:
        planned = self.study.runs()
        self.tuning = Tuning(self.study)
        spared, chosen = self.tuning.spared_trials(), self.tuning.chosen_runs()
        self.runs = {folder: spec for folder, spec in planned.items() if folder not in spared} | chosen
        self.unchosen = {
            folder for search in self.study.searches for folder in search.runs(1)
        } - chosen.keys()
        """The runs whose values are still to be selected. Their specs here only size their jobs."""
        self.setups = {setup_job_folder(self.study.results, spec): spec for spec in self.runs.values()}
        sizing = Sizing(self.study, self._job_keys, self.site)
        self.jobs = {
            folder: sizing.job(rule, folder, spec)
            for rule, specs in (("train", self.runs), ("warm_start", self.setups))
            for folder, spec in specs.items()
        }
        self._stored: StoredRuns | None = None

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
        """Before Snakemake looks for results. Stale or damaged ones, and those to extend, must not count."""
        if self._retrains and self._reviewed().review.stale:
            self._reviewed().set_aside(self.runs.keys())
            self._expand()
        elif (
            self._reason
            and self._reviewed().review.stale
            and self._reviewed().review.can_accept(self._reason)
        ):
            self._reviewed().review.accept(self._reason)
            (self.study.results / "report.html").unlink(missing_ok=True)  # it is drawn again, with the reason
            self._expand()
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
        if JOINING not in os.environ:
            self.cures.save(self.study.results)

    @property
    def _reason(self) -> str | None:
        return next(filter(None, (spec.accept_code_change for spec in self.runs.values())), None)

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
        """What this study asks of the runs that its folder already has. Refuses any that is out of date."""
        stored = self._reviewed()
        if not stored.review.stale:
            return stored.wanted
        if self._retrains or stored.review.can_accept(self._reason):  # only a dry run leaves them stale
            fate = "set aside" if self._retrains else "accepted"
            raise UserError(
                f"{len(stored.review.stale)} stored runs would be {fate} first, so a dry run cannot list the "
                "jobs. Leave out -n."
            )
        refusal = stored.review.refusal(self.cures, self._reason)
        raise UserError(f"{refusal}\nTo draw them as they are, run `freshper report {self.study.results}`.")

    def _reviewed(self) -> StoredRuns:
        self._stored = self._stored or StoredRuns(self.study, self.tuning, self._known, self.unchosen)
        return self._stored
