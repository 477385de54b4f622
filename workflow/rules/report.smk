rule all:
    """Collects the study's curves, draws its tables and figures, and prints the main table."""
    default_target: True
    input:
        plan.results(),
    output:
        multiext(f"{plan.study.results}/", "curves.csv", "runs.csv", "tables/main.md"),
        directory(plan.study.figures),
    log:
        f"{plan.study.results}/report.log",
    localrule: True
    retries: 0
    conda:
        ENVIRONMENT
    params:
        study=subpath(output[0], parent=True),
    shell:
        "python -m freshper report {params.study:q} 2>&1 | tee {log:q}"


rule figures:
    """Redraws the published results from their committed curves. Trains nothing."""
    log:
        "results/figures.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        "python -m freshper report --published 2>&1 | tee {log:q}"
