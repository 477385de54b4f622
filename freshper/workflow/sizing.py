"""Each job's size, from the cluster's file, the study, the command line and Snakemake's own options."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from freshper.config.spec import RunSpec
from freshper.config.study import Study
from freshper.errors import UserError
from freshper.schema import validate
from freshper.workflow import as_typed
from freshper.workflow.jobs import Cluster, Job, JobKeys
from freshper.workflow.site import Site, profile

_NAMES = {"slurm_account": "account", "slurm_partition": "partition", "gres": "gres"}
_COUNTS = {"gpu": "gpus", "nodes": "nodes", "cpus_per_task": "cpus"}


class Sizing:
    def __init__(self, study: Study, typed: Mapping[str, Any], site: Site) -> None:
        """`typed` holds job keys, and a `cluster` block if Snakemake was given one."""
        self._site = site
        self._typed = {key: value for key, value in typed.items() if key != "cluster"}
        self._cluster = validate(Cluster, typed.get("cluster", {}), "cluster")
        self._for_gpus = _profile_cluster() if site.gpus and "cluster" not in typed else self._cluster
        self._of_study = study.grid.jobs
        for name, keys in self._of_study.items():
            _check_study_keys(keys, f"{study.source}: jobs.{name}")

    def job(self, rule: str, folder: Path, spec: RunSpec) -> Job:
        wants_gpus = spec.device == "cuda" or (spec.device == "auto" and spec.scale != "mini")
        values = (self._for_gpus if wants_gpus else self._cluster).keys_for(spec.model)
        values |= self._of_study.get("all", {}) | self._of_study.get(spec.env, {}) | self._typed
        values = _with_resources(
            values, self._site.defaults(rule, folder), self._site.overrides(rule, folder)
        )
        keys = validate(JobKeys, values, f"the cluster's job for {spec.model}")
        job = Job(**keys.model_dump(), command="train" if rule == "train" else "warm-start")
        if job.gpus_in_gres is not None:
            job = job.model_copy(update={"gpus": job.gpus_in_gres})
        if rule != "train" or spec.learner == "torch":  # one process, so one GPU at most
            job = job.model_copy(update={"nodes": 1, "gpus": min(1, job.gpus)})
        if rule == "train" and spec.samplers:
            job = _with_samplers(job, spec)
        if self._site.gpus and spec.device != "cpu" and (wants_gpus or job.gpus):
            job = self._on_this_machine(job)
        return job

    def _on_this_machine(self, job: Job) -> Job:
        gpus = min(job.nodes * job.gpus, self._site.gpus)
        cpus = max(1, self._site.cores * max(1, gpus) // self._site.gpus)
        share = {"nodes": 1, "gpus": gpus, "cpus": cpus, "gres": None, "shares_machine": True}
        return job.model_copy(update=share)


def _with_samplers(job: Job, spec: RunSpec) -> Job:
    """The samplers take some of the job's GPUs. A job that would leave the learner none grows."""
    job = job.model_copy(update={"samplers": spec.samplers})
    ranks, gres = job.ranks_per_node, job.gres
    if gres and job.gpus_in_gres:
        gres = f"{gres.rpartition(':')[0]}:{ranks}"
    cpus = max(job.cpus, ranks * (spec.threads or 1))
    return job.model_copy(update={"gpus": ranks if job.gpus else 0, "cpus": cpus, "gres": gres})


def _profile_cluster() -> Cluster:
    path = profile() / "cluster.yaml"
    keys = as_typed.job_keys(path)
    cluster = validate(Cluster, keys.pop("cluster", {}), path)
    return cluster.model_copy(update={"every_job": cluster.every_job | keys})


def _check_study_keys(keys: Mapping[str, Any], source: str) -> None:
    validate(JobKeys, keys, source)
    for key in ("account", "partition"):
        if not isinstance(keys.get(key), str | None):
            raise UserError(f"{source}: {key}: put it in quotes, since a number loses its leading zeros.")


def _with_resources(
    values: dict[str, Any], defaults: dict[str, Any], overrides: dict[str, Any]
) -> dict[str, Any]:
    """Take in `default-resources` and `set-resources`, so that the launcher knows what SLURM was asked."""
    given = defaults | overrides
    values = values | {
        key: defaults[name] for name, key in _NAMES.items() if defaults.get(name) and not values.get(key)
    }
    values |= {key: overrides[name] for name, key in _NAMES.items() if name in overrides}
    for name, key in _COUNTS.items():
        if isinstance(count := overrides.get(name), int) and (count > 0 or name == "gpu"):
            values[key] = count
    if isinstance(minutes := overrides.get("runtime"), int):
        values["hours"] = minutes / 60
    if given.get("gpu_model") and not values.get("gres"):
        values["gres"] = f"gpu:{given['gpu_model']}"
    if extra := given.get("slurm_extra"):
        values["slurm_extra"] = f"{values.get('slurm_extra') or ''} {extra}".strip()
    return values
