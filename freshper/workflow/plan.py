"""A study as jobs and files. Building it checks everything that can be checked before a job starts."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from freshper.config.schema import validate
from freshper.config.spec import RunSpec
from freshper.config.study import Study
from freshper.errors import UserError
from freshper.runs.folder import RunFolder
from freshper.runs.start_weights import RECORD, needs_warm_start, setup_folder
from freshper.workflow.jobs import Cluster, Job

FETCHED = "fetched.json"
_JOB_FILES = ("result.json", "train.log", RECORD, "warm_start.log")


def prefer_this_python() -> None:
    """Jobs call `python`. Make that the one which runs Snakemake, even if its environment is not active."""
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])


def _with_nulls(typed: Any) -> Any:
    """Snakemake reads `null` on its command line as text."""
    if isinstance(typed, Mapping):
        return {key: _with_nulls(value) for key, value in typed.items()}
    if isinstance(typed, list):
        return [*map(_with_nulls, typed)]
    return None if typed == "null" else typed


class FrozenPlan:
    """The plan as a queued job sees it: from frozen files alone, whatever became of the study file."""

    def spec(self, folder: str) -> RunSpec:
        return RunSpec.read(RunFolder(Path(folder)).spec_file)

    def job(self, folder: str) -> Job:
        return Job.frozen(Path(folder))

    def needs(self, folder: str) -> list[str]:
        """The files that a run waits for."""
        spec = self.spec(folder)
        return [str(setup_folder(spec) / (RECORD if needs_warm_start(spec) else FETCHED))]

    def threads(self, wildcards: Any) -> int:
        return self.spec(wildcards.folder).threads or os.cpu_count() or 1

    def resources(self) -> dict[str, Callable[[Any], Any]]:
        def look_up(name: str) -> Callable[[Any], Any]:
            return lambda wildcards: self.job(wildcards.folder).resources()[name]

        return {name: look_up(name) for name in Job().resources()}


class Plan(FrozenPlan):
    def __init__(self, config: Mapping[str, Any]) -> None:
        keys = _with_nulls(config)
        cluster = validate(Cluster, keys.pop("cluster", {}), "cluster")
        job_keys = {key: keys.pop(key) for key in Job.model_fields if key in keys}
        self.study = Study.load(keys.pop("study", "quick"), keys)
        self.runs = self.study.runs()
        self.setups = {setup_folder(spec): spec for spec in self.runs.values()}
        self.jobs: dict[Path, Job] = {}
        for folder, spec in (self.runs | self.setups).items():
            values = cluster.every_job | cluster.by_model.get(spec.model, {})
            values |= self._job_keys("all") | self._job_keys(spec.env) | job_keys
            job = validate(Job, values, f"the cluster's job for {spec.model}")
            if folder in self.setups or spec.learner == "torch":  # one process, so one GPU at most
                job = job.model_copy(update={"nodes": 1, "gpus": min(1, job.gpus)})
            self.jobs[folder] = job

    def _job_keys(self, name: str) -> dict[str, Any]:
        keys, source = self.study.grid.jobs.get(name, {}), f"{self.study.source}: jobs.{name}"
        validate(Job, keys, source)
        for key in ("account", "partition"):
            if not isinstance(keys.get(key), str | None):
                raise UserError(f"{source}: {key}: put it in quotes, since a number loses its leading zeros.")
        return keys

    @classmethod
    def or_exit(cls, config: Mapping[str, Any], check_stored_runs: bool, words: Iterable[str] = ()) -> Self:
        try:
            plan = cls(config)
            plan.check_targets(words)
            if check_stored_runs:
                plan.stored_runs()
            return plan
        except UserError as error:
            sys.exit(f"Error: {error}")

    def spec(self, folder: str) -> RunSpec:
        return self.runs.get(Path(folder)) or self.setups[Path(folder)]

    def job(self, folder: str) -> Job:
        return self.jobs[Path(folder)]

    def results(self) -> list[str]:
        return [str(RunFolder(folder).result_file) for folder in self.runs]

    def check_targets(self, words: Iterable[str]) -> None:
        """Refuse a job outside the plan, for which Snakemake would print a traceback."""
        for target in (Path(word) for word in words if "/" in word and "=" not in word):
            if target.name in _JOB_FILES and target.parent not in self.jobs:
                raise UserError(
                    f"{target} belongs to no job of this study. Check --config, or list the jobs that are "
                    "left with `snakemake -n` and no target."
                )

    def freeze(self) -> None:
        """Write what the jobs will read."""
        for folder, spec in (self.stored_runs() | self.runs | self.setups).items():
            RunFolder(folder).freeze(spec)
        for folder, job in self.jobs.items():
            if not RunFolder(folder).result_file.exists():
                job.freeze(folder)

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
        wanted = {}
        for path in sorted(self.study.results.glob("runs/*/*/*/spec.yaml")):
            folder = path.parent
            if spec := self.runs.get(folder) or self._outside_the_plan(folder):
                RunFolder(folder).check(spec, cure)
                wanted[folder] = spec
        return wanted

    def _outside_the_plan(self, folder: Path) -> RunSpec | None:
        stored = RunSpec.read(RunFolder(folder).spec_file)
        if stored.env not in self.study.grid.envs:
            return None
        spec = self.study.redo(stored)
        if keys := ", ".join(sorted(stored.swept.keys() - spec.swept.keys())):
            raise UserError(
                f"{folder} was swept to the {keys} that the study now gives its unswept runs, so it would be "
                "there twice. Take that value back, give the study another name, or delete the folder."
            )
        return spec
