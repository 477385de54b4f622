"""Checks what a study needs before GPU hours are spent on it."""

import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

from freshper.config import project, yaml_files
from freshper.config.spec import MINIATURE, RunSpec
from freshper.errors import UserError
from freshper.runs.model_files import locate
from freshper.tools.costs import estimate
from freshper.training.entry import INSTALL, check_engines, prepare_data
from freshper.workflow.as_typed import restored
from freshper.workflow.plan import Plan

_PROFILE = Path("workflow/profiles/slurm")


def examine(config: Mapping[str, Any]) -> bool:
    """Print each finding. True if nothing stands in the study's way."""
    profile = _PROFILE if _PROFILE.is_dir() else project.SHIPPED / _PROFILE
    plan = Plan(dict(config) | restored([profile / "cluster.yaml"], config, ()))
    healthy = True
    for name, check in _checks(plan):
        try:
            print(f"ok    {name}: {check()}", flush=True)
        except UserError as error:
            print(f"FAIL  {name}: {error}", flush=True)
            healthy = False
    slots = yaml_files.read_mapping(profile / "config.yaml")
    print(f"\n{estimate(plan, at_once=slots['jobs'], attempts=slots['retries'] + 1)}")
    return healthy


def _checks(plan: Plan) -> Iterator[tuple[str, Callable[[], str]]]:
    yield "stored runs", lambda: f"{len(plan.stored_runs())}, none at odds with the study"
    yield "engines", partial(_engines, plan)
    yield "GPUs", partial(_gpus, plan)
    yield "SLURM", partial(_slurm, plan)
    for model in dict.fromkeys(spec.model for spec in plan.setups.values()):
        yield f"model {model}", partial(_model, model)
    for spec in plan.setups.values():
        yield f"setting {spec.env}", partial(_data, spec)


@cache
def _has_slurm() -> bool:
    return bool(shutil.which("sbatch")) and _ask("sinfo").returncode == 0


def _ask(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30)
    except subprocess.TimeoutExpired:
        raise UserError(f"{command[0]} did not answer in 30 seconds. Is SLURM's controller up?") from None


def _engines(plan: Plan) -> str:
    packages = {"torch", "transformers"}
    for spec in plan.runs.values():
        check_engines(spec)
        packages |= {spec.learner, spec.sampler}
    return ", ".join(f"{name} {metadata.version(name)}" for name in sorted(packages))


def _gpus(plan: Plan) -> str:
    import torch

    if names := [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]:
        return f"{len(names)} × {names[0]}"
    if not any(job.gpus for job in plan.jobs.values()):
        return "none here, and this study needs none"
    if not _has_slurm():
        if plan.study.grid.scale == "paper":
            raise UserError("none here, and no SLURM to find one. Try study=quick, which needs none.")
        return "none here, so training will be slow"
    if torch.version.cuda is None:
        raise UserError(
            "this torch is a CPU build and cannot use the cluster's GPUs. " + INSTALL.format("gpu")
        )
    return "none on this node; jobs ask SLURM for theirs"


def _slurm(plan: Plan) -> str:
    if not _has_slurm():
        return "no cluster answers here, so run with --cores N"
    jobs = set(plan.jobs.values())
    for job in jobs:
        trial = _ask("sbatch", "--test-only", *job.sbatch_options(), "--wrap=true")
        if trial.returncode:
            raise UserError(
                f"it would refuse `{' '.join(job.sbatch_options())}`: {trial.stderr.strip()} "
                f"Correct {_PROFILE}/cluster.yaml."
            )
    return f"it would accept each of the {len(jobs)} kinds of job"


def _model(name: str) -> str:
    return "built by the workflow" if name == MINIATURE else str(locate(name))


def _data(spec: RunSpec) -> str:
    return (
        ", ".join(f"{part} {digest[:12]}" for part, digest in prepare_data(spec).items()) or "needs no data"
    )
