"""Decides each job's size, from cluster.yaml, the study, the command line and Snakemake's own options."""
# mypy: disable-error-code="import-untyped"

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import yaml

from freshper.config import project, yaml_files
from freshper.config.spec import RunSpec
from freshper.config.study import Study
from freshper.errors import UserError
from freshper.schema import validate
from freshper.workflow.jobs import Cluster, Job, JobKeys

# The job key for each of Snakemake's resources.
_TEXT_RESOURCES = {"slurm_account": "account", "slurm_partition": "partition", "gres": "gres"}
_COUNT_RESOURCES = {"gpu": "gpus", "nodes": "nodes", "cpus_per_task": "cpus"}


@dataclass(frozen=True)
class Site:
    """Where the jobs run, and what Snakemake's options say about their resources."""

    submits: bool = False
    """Whether the jobs go to a scheduler. Otherwise they share this machine's `gpus` and `cores`."""
    gpus: int = 0
    cores: int = 1
    gpu_memory_gb: float | None = None
    default_resources: Any = None
    set_resources: Mapping[str, Any] = field(default_factory=dict)

    def defaults(self, rule: str, folder: Path) -> dict[str, Any]:
        return _evaluate(self.default_resources, rule, folder)

    def overrides(self, rule: str, folder: Path) -> dict[str, Any]:
        return _evaluate(self.set_resources.get(rule), rule, folder)


def _evaluate(resources: Any, rule: str, folder: Path) -> dict[str, Any]:
    """Return the values, at a job's first attempt, of resources that Snakemake keeps as expressions."""
    if not resources:
        return {}
    from snakemake.iocontainers import InputFiles  # slow to import, and a plan alone does not need it

    job = {"input": InputFiles(), "attempt": 1, "threads": 1, "rulename": rule, "async_run": asyncio.run}
    wildcards = SimpleNamespace(folder=str(folder))
    return {
        name: resource.evaluate(wildcards, **job).value
        for name, resource in resources.items()
        if name not in ("tmpdir", "disk_mb")  # always there, and of no use to sbatch
    }


class Sizing:
    """Sizes the jobs of one study. `config` holds job keys, and a `cluster` block if Snakemake got one."""

    def __init__(self, study: Study, config: Mapping[str, Any], site: Site) -> None:
        self._site = site
        self._config = {key: value for key, value in config.items() if key != "cluster"}
        self._cluster = validate(Cluster, config.get("cluster", {}), "cluster")
        self._gpu_cluster = self._cluster
        if site.gpus and "cluster" not in config:  # a machine without SLURM takes its GPU counts from there
            self._gpu_cluster = _read_profile_cluster()
        self._study_jobs = study.grid.jobs
        for name, keys in self._study_jobs.items():
            source = f"{study.source}: jobs.{name}"
            validate(JobKeys, keys, source)
            for key in ("account", "partition"):
                if not isinstance(keys.get(key), str | None):
                    raise UserError(
                        f"{source}: {key}: put it in quotes, since a number loses its leading zeros."
                    )

    def job(self, rule: str, folder: Path, spec: RunSpec) -> Job:
        """Return the job of the rule `train` or `warm_start` in this folder."""
        site = self._site
        wants_gpus = spec.device == "cuda" or (spec.device == "auto" and spec.scale != "mini")
        cluster = self._gpu_cluster if wants_gpus else self._cluster
        values = {
            **cluster.every_job,
            **cluster.by_model.get(spec.model, {}),
            **self._study_jobs.get("all", {}),
            **self._study_jobs.get(spec.env, {}),
            **self._config,
        }
        _apply_resources(values, site.defaults(rule, folder), site.overrides(rule, folder))
        keys = validate(JobKeys, values, f"the cluster's job for {spec.model}")
        job = Job(**keys.model_dump(), command="train" if rule == "train" else "warm-start")

        if job.gpus_in_gres is not None:
            job = job.model_copy(update={"gpus": job.gpus_in_gres})
        if rule == "warm_start" or spec.learner == "torch":  # one process, so one GPU at most
            job = job.model_copy(update={"nodes": 1, "gpus": min(1, job.gpus)})
        if rule == "train" and spec.samplers:
            job = _with_samplers(job, spec)
        if site.gpus and spec.device != "cpu" and (wants_gpus or job.gpus):
            gpus = min(job.nodes * job.gpus, site.gpus)
            cpus = max(1, site.cores * max(1, gpus) // site.gpus)  # the same share as of the GPUs
            share: dict[str, Any] = {
                "nodes": 1,
                "gpus": gpus,
                "cpus": cpus,
                "gres": None,
                "shares_machine": True,
            }
            share["gpu_memory_gb"] = job.gpu_memory_gb or site.gpu_memory_gb
            job = job.model_copy(update=share)
        return job


def _apply_resources(values: dict[str, Any], defaults: dict[str, Any], overrides: dict[str, Any]) -> None:
    """Put `default-resources` and `set-resources` into the job keys, so that the launcher knows of them."""
    for name, key in _TEXT_RESOURCES.items():
        if name in overrides:
            values[key] = overrides[name]
        elif defaults.get(name) and not values.get(key):
            values[key] = defaults[name]
    for name, key in _COUNT_RESOURCES.items():
        count = overrides.get(name)
        if isinstance(count, int) and (count > 0 or name == "gpu"):
            values[key] = count
    if isinstance(overrides.get("runtime"), int):
        values["hours"] = overrides["runtime"] / 60
    resources = defaults | overrides
    if resources.get("gpu_model") and not values.get("gres"):
        values["gres"] = f"gpu:{resources['gpu_model']}"
    if resources.get("slurm_extra"):
        values["slurm_extra"] = f"{values.get('slurm_extra') or ''} {resources['slurm_extra']}".strip()


def _with_samplers(job: Job, spec: RunSpec) -> Job:
    """Give the samplers some of the job's GPUs. The job grows if that would leave the learner none."""
    job = job.model_copy(update={"samplers": spec.samplers})
    ranks = job.ranks_per_node
    update: dict[str, Any] = {"cpus": max(job.cpus, ranks * (spec.threads or 1))}
    if job.gpus:
        update["gpus"] = ranks
    if job.gres and job.gpus_in_gres:
        update["gres"] = f"{job.gres.rpartition(':')[0]}:{ranks}"
    return job.model_copy(update=update)


def profile_folder() -> Path:
    """Return the SLURM profile of the current folder or, if it has none, that of the package."""
    own = Path("workflow/profiles/slurm")
    return own if own.is_dir() else project.SHIPPED / own


def _read_profile_cluster() -> Cluster:
    path = profile_folder() / "cluster.yaml"
    keys = read_job_keys(path)
    cluster = validate(Cluster, keys.pop("cluster", {}), path)
    return cluster.model_copy(update={"every_job": cluster.every_job | keys})


def only_job_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config's `cluster` block and the job keys beside it."""
    return {key: value for key, value in config.items() if key == "cluster" or key in JobKeys.model_fields}


class _TextLoader(yaml.CSafeLoader):
    """Leaves every value but null as text."""


for _tag in ("int", "float", "bool", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read_job_keys(path: Path) -> dict[str, Any]:
    """Return a config file's job keys as text."""
    if "__use_yte__" in yaml_files.read_mapping(path):  # a template, which only Snakemake can fill in
        return {}
    return only_job_keys(yaml.load(path.read_bytes(), _TextLoader))


def job_keys_as_typed(
    files: Iterable[Path], config: Mapping[str, Any], arguments: Iterable[str]
) -> dict[str, Any]:
    """Return the job keys of the config files and of the command line, whose `arguments` gave `config`.

    Snakemake's own values will not do, since it reads 24:00:00 as 86400 and the account 012345 as 5349.
    """
    from snakemake.utils import update_config  # slow to import, and a plan alone does not need it

    keys: dict[str, Any] = {}
    for path in files:
        update_config(keys, read_job_keys(path))
    update_config(keys, only_job_keys(config))
    for argument in arguments:
        key, _, text = argument.partition("=")
        if key in JobKeys.model_fields and isinstance(config.get(key), int | float):
            keys[key] = text
    return keys
