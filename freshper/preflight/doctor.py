"""`freshper doctor`: checks and fetches what a study needs, before GPU hours are spent on it."""
# mypy: disable-error-code="import-untyped"

import os
import shlex
import shutil
import subprocess
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from snakemake.cli import parse_args
from snakemake.iocontainers import ResourceList
from snakemake_executor_plugin_slurm.submit_string import get_submit_command
from snakemake_executor_plugin_slurm.utils import set_gres_string
from snakemake_executor_plugin_slurm.validation import validate_slurm_extra
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from freshper.config.spec import MINIATURE, RunSpec
from freshper.errors import UserError
from freshper.preflight import software
from freshper.preflight.cost import describe_bounds
from freshper.preflight.gpu_memory import print_memory
from freshper.runs.model_files import locate
from freshper.runs.start_weights import needs_warm_start
from freshper.training.checks import prepare_data
from freshper.workflow import gpus
from freshper.workflow.jobs import MERGED_RESOURCES
from freshper.workflow.launch import python_in_image
from freshper.workflow.plan import Plan
from freshper.workflow.sizing import Site, job_keys_as_typed, profile_folder
from freshper.workflow.snakefile import prefer_this_python


def examine(config: Mapping[str, Any], arguments: Iterable[str] = (), only_memory: bool = False) -> bool:
    """Print each finding, and return whether the study can run. `arguments` are `config` as it was typed."""
    prefer_this_python()
    options = read_profile(profile_folder())
    if _has_slurm():
        site = Site(True, default_resources=options.default_resources, set_resources=options.set_resources)
    else:
        site = Site(False, len(gpus.visible()), os.cpu_count() or 1, gpus.gigabytes())
    job_keys = job_keys_as_typed([profile_folder() / "cluster.yaml"], config, arguments)
    plan = Plan({**config, **job_keys}, site)

    fits = print_memory(plan)
    if only_memory:
        return fits
    passed = [fits]

    def report(name: str, check: Callable[..., str], *arguments: Any) -> None:
        try:
            print(f"ok    {name}: {check(*arguments)}", flush=True)
        except UserError as error:
            print(f"FAIL  {name}: {error}", flush=True)
            passed.append(False)

    on_gpus = [run for run, spec in plan.runs.items() if plan.jobs[run].gpus and spec.device != "cpu"]
    with_vllm = [run for run in on_gpus if plan.runs[run].sampler == "vllm"]
    report("stored runs", lambda: f"{len(plan.check_stored_runs())}, none at odds with the study")
    report("engines", _check_software, software.engines, plan, plan.runs)
    report("GPUs", _check_gpus, plan, on_gpus)
    if with_vllm:
        report("compilers", _check_software, software.compilers, plan, with_vllm)
    report("SLURM", _check_slurm, plan, options)
    if fits:  # nothing is downloaded for a study that is refused
        for model in dict.fromkeys(spec.model for spec in plan.setups.values()):
            report(f"model {model}", _check_model, model)
        for spec in plan.setups.values():
            report(f"setting {spec.env}", _check_data, spec)
    print(f"\n{describe_bounds(plan, parallel_jobs=options.jobs, attempts=options.retries + 1)}")
    return all(passed)


def read_profile(profile: Path) -> Namespace:
    """Return the profile's options as Snakemake reads them."""
    stderr = StringIO()
    try:
        with redirect_stderr(stderr):
            return parse_args(["--profile", str(profile)])[1]
    except SystemExit:
        raise UserError(f"{profile}/config.yaml: {_last_line(stderr.getvalue())}") from None


def _check_software(check: Callable[[RunSpec], str], plan: Plan, runs: Iterable[Path]) -> str:
    """Run a check with the Python that the jobs will use, once for each image and set of engines."""
    one_of_each = {}
    for run in runs:
        spec = plan.runs[run]
        one_of_each[plan.jobs[run].container, spec.learner, spec.sampler, tuple(spec.trackers)] = run
    findings = []
    for run in one_of_each.values():
        spec, image = plan.runs[run], plan.jobs[run].container
        if not image:
            findings.append(check(spec))
            continue
        python = python_in_image(image, spec, run, with_gpus=check is software.gpu)
        command = [*python, "-m", software.__name__, check.__name__]
        answer = subprocess.run(command, input=spec.to_yaml(), capture_output=True, text=True)
        if answer.returncode:
            raise UserError(f"in {image}: {_last_line(answer.stderr)}")
        findings.append(f"{_last_line(answer.stdout)} in {image}")
    return "; ".join(dict.fromkeys(findings))


def _check_gpus(plan: Plan, on_gpus: list[Path]) -> str:
    plan.check_gpus()
    needing_cuda = [run for run, spec in plan.runs.items() if spec.device == "cuda"]
    if not on_gpus and not needing_cuda:
        return "this study needs none"
    if plan.site.gpus:
        return _check_software(software.gpu, plan, on_gpus)
    if plan.site.submits:
        build = _check_software(software.gpu_build, plan, on_gpus)
        job = plan.jobs[on_gpus[0]]
        request = {"account": job.account, "partition": job.partition, "gres": "gpu:1", "time": 15}
        request |= {"cpus-per-task": job.cpus, "mem": job.resources()["mem_mb"]}
        srun = ["srun", *(f"--{name}={value}" for name, value in request.items() if value)]
        if job.container:
            srun += ["apptainer", "exec", "--nv", job.container]
        return f"{build}. To learn whether a node has one, run `{shlex.join(srun)} freshper check-node`"
    if not needing_cuda:
        return "none here, so training will be slow"
    try:
        return _check_software(software.gpu, plan, needing_cuda)
    except UserError as error:
        raise UserError(f"{error} No SLURM answers either. Try study=quick, which needs no GPU.") from None


def _has_slurm() -> bool:
    return bool(shutil.which("sbatch")) and _run_slurm_command("sinfo").returncode == 0


def _check_slurm(plan: Plan, options: Namespace) -> str:
    if not plan.site.submits:
        return "no cluster answers here, so run with --cores N"
    commands = sbatch_commands(plan, options)
    for command in commands:
        answer = _run_slurm_command(f"{command} --test-only --wrap=true")
        if answer.returncode:
            raise UserError(
                f"it would refuse `{command}`: {answer.stderr.strip()} "
                f"Correct {profile_folder()}/cluster.yaml."
            )
    return f"it would accept each of the {len(commands)} kinds of job"


def sbatch_commands(plan: Plan, options: Namespace) -> list[str]:
    """Return the sbatch command of each kind of job, without its script, as the SLURM plugin builds it."""
    settings = ExecutorPluginRegistry().get_plugin("slurm").get_settings(options)
    rules = dict.fromkeys(plan.runs, "train")
    rules |= {folder: "warm_start" for folder, spec in plan.setups.items() if needs_warm_start(spec)}
    commands = []
    for folder, rule in rules.items():
        own = plan.jobs[folder].resources()
        resources = plan.site.defaults(rule, folder) | own | plan.site.overrides(rule, folder)
        resources |= {name: own[name] for name in MERGED_RESOURCES}
        resources = {name: value for name, value in resources.items() if value is not None}

        job = SimpleNamespace(resources=ResourceList(fromdict=resources), threads=1)
        params = {"run_uuid": "doctor", "comment_str": "doctor", "slurm_logfile": os.devnull, "workdir": None}
        for key, flag in (("account", "-A"), ("partition", "-p")):
            value = resources.get(f"slurm_{key}")
            params[key] = f"{flag} {shlex.quote(str(value))}" if value else ""
        try:
            validate_slurm_extra(job)
            commands.append(get_submit_command(job, params, settings) + set_gres_string(job))
        except WorkflowError as error:
            raise UserError(f"Snakemake's SLURM plugin would refuse the jobs: {error}") from None
    return list(dict.fromkeys(commands))


def _run_slurm_command(command: str) -> subprocess.CompletedProcess[str]:
    try:
        # The plugin too hands its command to a shell.
        return subprocess.run(command, shell=True, capture_output=True, text=True, timeout=30)
    except subprocess.TimeoutExpired:
        program = command.split()[0]
        raise UserError(f"{program} did not answer in 30 seconds. Is SLURM's controller up?") from None


def _check_model(name: str) -> str:
    return "built by the workflow" if name == MINIATURE else str(locate(name))


def _check_data(spec: RunSpec) -> str:
    if not prepare_data(spec):
        return "needs no data"
    from freshper.training.standalone import check_data  # imports torch

    return ", ".join(f"{part} {digest[:12]}" for part, digest in check_data(spec).items())


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]
