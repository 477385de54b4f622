"""Checks what a study needs before GPU hours are spent on it."""

import os
import shlex
import shutil
import subprocess
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from freshper.config.resolve import parse_assignments
from freshper.config.spec import MINIATURE, RunSpec
from freshper.errors import UserError
from freshper.preflight.costs.bounds import estimate
from freshper.runs.model_files import locate
from freshper.training.entry import prepare_data
from freshper.workflow import as_typed, container, gpus, sbatch, software
from freshper.workflow.plan import Plan, prefer_this_python
from freshper.workflow.site import Site, profile


def doctor(
    words: Annotated[list[str] | None, Argument(metavar="[STUDY] [KEY=VALUE]...")] = None,
    study: Annotated[str, Option(help="A study's name or file.")] = "quick",
) -> None:
    """Check engines, GPUs, SLURM, models and data, and say what a study will cost."""
    words = list(words or [])
    study = words.pop(0) if words and "=" not in words[0] else study
    if not examine({"study": study} | parse_assignments(words), words):
        raise typer.Exit(1)


def examine(config: Mapping[str, Any], words: Iterable[str] = ()) -> bool:
    """Print each finding. True if nothing stands in the study's way. `words` are `config` as it was typed."""
    prefer_this_python()
    options = sbatch.read_profile(profile())
    if _has_slurm():
        site = Site(True, default_resources=options.default_resources, set_resources=options.set_resources)
    else:
        site = Site(gpus=len(gpus.visible()), cores=os.cpu_count() or 1)
    plan = Plan({**config, **as_typed.restored([profile() / "cluster.yaml"], config, words)}, site)
    healthy = True
    for name, check in _checks(plan, options):
        try:
            print(f"ok    {name}: {check()}", flush=True)
        except UserError as error:
            print(f"FAIL  {name}: {error}", flush=True)
            healthy = False
    print(f"\n{estimate(plan, at_once=options.jobs, attempts=options.retries + 1)}")
    return healthy


def _checks(plan: Plan, options: Namespace) -> Iterator[tuple[str, Callable[[], str]]]:
    yield "stored runs", lambda: f"{len(plan.stored_runs())}, none at odds with the study"
    yield "engines", partial(_software, software.engines, plan, plan.runs)
    on_gpus = [
        folder for folder, spec in plan.runs.items() if plan.jobs[folder].gpus and spec.device != "cpu"
    ]
    yield "GPUs", partial(_gpus, plan, on_gpus)
    if compiling := [folder for folder in on_gpus if plan.runs[folder].sampler == "vllm"]:
        yield "compilers", partial(_software, software.compilers, plan, compiling)
    yield "SLURM", partial(_slurm, plan, options)
    for model in dict.fromkeys(spec.model for spec in plan.setups.values()):
        yield f"model {model}", partial(_model, model)
    for spec in plan.setups.values():
        yield f"setting {spec.env}", partial(_data, spec)


@cache
def _has_slurm() -> bool:
    return bool(shutil.which("sbatch")) and _ask("sinfo").returncode == 0


def _ask(command: str) -> subprocess.CompletedProcess[str]:
    try:
        # The plugin too hands its command to a shell.
        return subprocess.run(command, shell=True, capture_output=True, text=True, timeout=30)
    except subprocess.TimeoutExpired:
        raise UserError(
            f"{command.split()[0]} did not answer in 30 seconds. Is SLURM's controller up?"
        ) from None


def _software(check: Callable[[RunSpec], str], plan: Plan, folders: Iterable[Path]) -> str:
    """Run a check where the jobs' Python is, once for each set of engines."""
    specs = {folder: plan.runs[folder] for folder in folders}
    kinds = {(plan.jobs[f].container, s.learner, s.sampler, *s.trackers): f for f, s in specs.items()}
    found = [
        _in_image(image, check, specs[folder], folder) if image else check(specs[folder])
        for (image, *_), folder in kinds.items()
    ]
    return "; ".join(dict.fromkeys(found))


def _in_image(image: str, check: Callable[[RunSpec], str], spec: RunSpec, folder: Path) -> str:
    python = container.python_in(image, spec, folder, gpus=check is software.gpu)
    command = [*python, "-m", software.__name__, check.__name__]
    answer = subprocess.run(command, input=spec.to_yaml(), capture_output=True, text=True)
    if answer.returncode:
        raise UserError(f"in {image}: {answer.stderr.strip().rpartition(os.linesep)[2]}")
    return f"{answer.stdout.strip().rpartition(os.linesep)[2]} in {image}"


def _gpus(plan: Plan, on_gpus: list[Path]) -> str:
    plan.check_gpus()
    required = [folder for folder, spec in plan.runs.items() if spec.device == "cuda"]
    if not on_gpus and not required:
        return "this study needs none"
    if plan.site.gpus:
        return _software(software.gpu, plan, on_gpus)
    if not plan.site.submits:
        if not required:
            return "none here, so training will be slow"
        try:
            return _software(software.gpu, plan, required)
        except UserError as error:
            raise UserError(
                f"{error} No SLURM answers either. Try study=quick, which needs no GPU."
            ) from None
    job = plan.jobs[on_gpus[0]]
    asked = {"account": job.account, "partition": job.partition, "gres": "gpu:1", "time": 15}
    trial = ["srun", *(f"--{name}={value}" for name, value in asked.items() if value)]
    trial += [f"--cpus-per-task={job.cpus}", f"--mem={job.resources()['mem_mb']}"]
    trial += ["apptainer", "exec", "--nv", job.container] if job.container else []
    return (
        f"{_software(software.gpu_build, plan, on_gpus)}. "
        f"To learn whether a node has one, run `{shlex.join(trial)} freshper check-node`"
    )


def _slurm(plan: Plan, options: Namespace) -> str:
    if not plan.site.submits:
        return "no cluster answers here, so run with --cores N"
    requests = sbatch.commands(plan, options)
    for request in requests:
        if (trial := _ask(f"{request} --test-only --wrap=true")).returncode:
            raise UserError(
                f"it would refuse `{request}`: {trial.stderr.strip()} Correct {profile()}/cluster.yaml."
            )
    return f"it would accept each of the {len(requests)} kinds of job"


def _model(name: str) -> str:
    return "built by the workflow" if name == MINIATURE else str(locate(name))


def _data(spec: RunSpec) -> str:
    if not prepare_data(spec):
        return "needs no data"
    from freshper.training.standalone import check_data

    return ", ".join(f"{part} {digest[:12]}" for part, digest in check_data(spec).items())
