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

    rule all:
        default_target: True
        input:
            rules.tables_and_figures.output,

    scheduled = set()

    onstart:
        scheduled.update(job.rule.name for job in workflow.dag.needrun_jobs())
        if scheduled != {"figures"}:
            plan.freeze()
        workflow.scheduler.keepgoing = True  # one failed run does not stop the others

    onsuccess:
        if "tables_and_figures" in scheduled:
            print("\n" + Path(rules.tables_and_figures.log[0]).read_text())

    onerror:
        print(f"\nSee what failed with `freshper status {plan.study.results}`.")
        print(f"Draw what has finished with `freshper report {plan.study.results}`.")
