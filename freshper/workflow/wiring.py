"""Every use of Snakemake's `workflow` object. Each does what a Snakefile's own syntax cannot."""

import sys
from collections.abc import Mapping
from typing import Any

from freshper.exits import refusing_exits
from freshper.workflow import as_typed, gpus
from freshper.workflow.jobs import Job
from freshper.workflow.plan import FrozenPlan, Plan, exiting_on_user_errors
from freshper.workflow.site import Site
from freshper.workflow.watching import show_warnings


def plan_for(workflow: Any, config: Mapping[str, Any]) -> FrozenPlan:
    if not workflow.is_main_process:
        return FrozenPlan()
    given = workflow.config_settings
    with exiting_on_user_errors(), refusing_exits():
        typed = as_typed.restored(given.configfiles, given.config, given.config_args)
        site = _site(workflow.resource_settings, "cluster" in config)
        if site.gpus:
            workflow.global_resources["gpu"] = site.gpus
        plan = Plan({**config, **typed}, site)
        if not workflow.output_settings.dryrun:
            plan.reopen()
            show_warnings(plan.jobs, plan.study.results)
        return plan


def _site(given: Any, has_cluster: bool) -> Site:
    # The executor is not known yet, but one that submits needs --jobs, and the local one needs --cores.
    submits = given.nodes is not None and (has_cluster or given.cores is None)
    count = 0 if submits else len(gpus.visible())
    if "gpu" in given.resources:
        count = min(count, given.resources["gpu"].value)
    return Site(submits, count, given.cores or 1, given.default_resources, given.overwrite_resources)


def keep_merged_resources(workflow: Any, plan: FrozenPlan) -> None:
    """The plan has merged `set-resources` into these, which Snakemake would replace."""
    if isinstance(plan, Plan) and plan.study.grid.tune and not workflow.is_rule("select"):
        sys.exit("Error: this folder's workflow/rules cannot tune. Lay out a new one with `freshper init`.")
    merged = {name: plan.resources()[name] for name in Job.MERGED}
    for rule in ("warm_start", "train"):
        workflow.get_rule(rule).resources.update(merged)


def keep_going(workflow: Any) -> None:
    """One failed run does not stop the others, even without --keep-going."""
    workflow.scheduler.keepgoing = True
