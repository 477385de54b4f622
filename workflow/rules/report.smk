rule cost:
    """Projects the cost of the study that this one rehearses."""
    input:
        plan.results(),
    output:
        f"{plan.study.results}/cost.md",
    log:
        f"{plan.study.results}/cost.log",
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        rehearsal=subpath(output[0], parent=True),
        study=plan.study.grid.rehearses,
    shell:
        "python -m freshper cost {params.rehearsal:q} --of {params.study:q} 2>&1 | tee {log:q}"


rule tables_and_figures:
    """Collects the study's curves and draws its tables, figures and report.html."""
    input:
        plan.results(),
        rules.cost.output if plan.study.grid.rehearses else [],
    output:
        [
            str(plan.study.results / name)
            for name in ("curves.csv", "runs.csv", "tables/main.md", "report.html")
        ],
        # Not the folder itself, which Snakemake would empty of the user's own files.
        touch(str(plan.study.figures / ".drawn")),
    log:
        f"{plan.study.results}/report.log",
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    params:
        study=subpath(output[0], parent=True),
        baselines=plan.study.baselines,  # so that a change of the baseline redraws the report
    shell:
        "python -m freshper report {params.study:q} >{log:q} 2>&1 || {{ cat {log:q} >&2; exit 1; }}"


rule figures:
    """Redraws the published results from their committed curves. Trains nothing."""
    log:
        "results/figures.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        "python -m freshper report --published 2>&1 | tee {log:q}"
