"""The sbatch commands that a study's jobs will send, built by the SLURM plugin's own code."""
# mypy: disable-error-code="import-untyped"

import shlex
from argparse import Namespace
from collections.abc import Iterator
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

from freshper.errors import UserError
from freshper.workflow.plan import Plan


def read_profile(profile: Path) -> Namespace:
    """The profile's options, as Snakemake reads them."""
    complaint = StringIO()
    try:
        with redirect_stderr(complaint):
            return parse_args(["--profile", str(profile)])[1]
    except SystemExit:
        raise UserError(f"{profile}/config.yaml: {complaint.getvalue().strip().splitlines()[-1]}") from None


def commands(plan: Plan, options: Namespace) -> list[str]:
    """One for each kind of job, without the script."""
    settings = ExecutorPluginRegistry().get_plugin("slurm").get_settings(options)
    try:
        return list(dict.fromkeys(_command(resources, settings) for resources in _requests(plan)))
    except WorkflowError as error:
        raise UserError(f"Snakemake's SLURM plugin would refuse the jobs: {error}") from None


def _requests(plan: Plan) -> Iterator[dict[str, Any]]:
    for folder, job in plan.jobs.items():
        if rule := plan.rule(folder):
            own = job.resources()
            asked = plan.site.defaults(rule, folder) | own | plan.site.overrides(rule, folder)
            asked |= {name: own[name] for name in job.MERGED}
            yield {name: value for name, value in asked.items() if value is not None}


def _command(resources: dict[str, Any], settings: Any) -> str:
    job = SimpleNamespace(resources=ResourceList(fromdict=resources), threads=1)
    validate_slurm_extra(job)
    given = {"run_uuid": "doctor", "slurm_logfile": "/dev/null", "comment_str": "doctor", "workdir": None}
    for key, flag in (("account", "-A"), ("partition", "-p")):
        value = resources.get(f"slurm_{key}")
        given[key] = f"{flag} {shlex.quote(str(value))}" if value else ""
    return get_submit_command(job, given, settings) + set_gres_string(job)
