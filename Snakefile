# Trains a study's runs and draws its tables and figures. See docs/studies.md.
import sys
from pathlib import Path

from freshper.workflow.as_typed import restored
from freshper.workflow.plan import FETCHED, RECORD, FrozenPlan, Plan, prefer_this_python

prefer_this_python()
ENVIRONMENT = str(Path(workflow.basedir) / "environment.yml")
TRAINS = not {"figures", "--unlock"} & set(sys.argv)
given = workflow.config_settings
if workflow.is_main_process:
    config.update(restored(given.configfiles, given.config, given.config_args))
plan = (
    Plan.or_exit(config, TRAINS, sys.argv) if workflow.is_main_process else FrozenPlan()
)
scheduled = set()


include: "workflow/rules/setup.smk"
include: "workflow/rules/train.smk"


if workflow.is_main_process:

    include: "workflow/rules/report.smk"

    rule all:
        default_target: True
        input:
            plan.results(),  # or a report on half a study would count as done
            rules.tables_and_figures.output,


onstart:
    scheduled.update(job.rule.name for job in workflow.dag.needrun_jobs())
    if scheduled != {"figures"}:
        plan.freeze()
    workflow.scheduler.keepgoing = True  # one failed run does not stop the others


onsuccess:
    if "tables_and_figures" in scheduled:
        print(Path(rules.tables_and_figures.log[0]).read_text())


onerror:
    print(f"See what failed with `freshper status {plan.study.results}`.")
    print(f"Draw what has finished with `freshper report {plan.study.results}`.")
