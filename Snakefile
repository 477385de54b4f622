# Trains a study's runs and draws its tables and figures. See docs/studies.md.
from pathlib import Path

from freshper.workflow import wiring
from freshper.workflow.plan import FETCHED, RECORD, prefer_this_python

prefer_this_python()
ENVIRONMENT = str(Path(workflow.basedir) / "environment.yml")
plan = wiring.plan_for(workflow, config)


include: "workflow/rules/setup.smk"
include: "workflow/rules/train.smk"


wiring.keep_merged_resources(workflow, plan)

if workflow.is_main_process:

    include: "workflow/rules/report.smk"

    rule all:
        default_target: True
        input:
            plan.results(),  # or a report on half a study would count as done
            rules.tables_and_figures.output,

    report_log = Path(rules.tables_and_figures.log[0])
    reported = report_log.exists() and report_log.stat().st_mtime_ns


onstart:
    if plan.in_use:
        plan.freeze()
    wiring.keep_going(workflow)


onsuccess:
    if report_log.exists() and report_log.stat().st_mtime_ns != reported:
        print(report_log.read_text())


onerror:
    print(f"See what failed with `freshper status {plan.study.results}`.")
    print(f"Draw what has finished with `freshper report {plan.study.results}`.")
