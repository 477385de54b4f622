"""Trains a study's runs and draws its tables and figures. See docs/studies.md."""

import os
import sys
from pathlib import Path

from freshper.workflow.plan import FETCHED, RECORD, FrozenPlan, Plan

# Jobs use the Python that runs Snakemake, whether or not its environment is activated.
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
ENVIRONMENT = str(Path(workflow.basedir) / "environment.yml")

plan = Plan.or_exit(config) if workflow.is_main_process else FrozenPlan()


include: "workflow/rules/setup.smk"
include: "workflow/rules/train.smk"


if workflow.is_main_process:

    include: "workflow/rules/report.smk"

    onstart:
        plan.freeze()
        workflow.scheduler.keepgoing = True  # one failed run does not stop the others

    onerror:
        print(f"\nSee what failed with `freshper status {plan.study.results}`.")
        print(f"Draw what has finished with `freshper report {plan.study.results}`.")
