rule train:
    """Trains or resumes one run. Checkpoints are no outputs, since Snakemake deletes a failed job's."""
    input:
        ancient(plan.inputs("train")),
    output:
        "{folder}/result.json",
    log:
        "{folder}/train.log",
    conda:
        ENVIRONMENT
    threads: plan.threads
    resources:
        **plan.resources(),
    shell:
        "exec python -m freshper launch {wildcards.folder:q}/spec.yaml >{log:q} 2>&1"


rule select:
    """Chooses a search's winner by its trials, and writes the specs of the runs that will be reported."""
    input:
        ancient(plan.inputs("select")),
    output:
        "{folder}/winner.json",
    log:
        "{folder}/select.log",
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        "python -m freshper select {wildcards.folder:q} >{log:q} 2>&1 || {{ cat {log:q} >&2; exit 1; }}"
