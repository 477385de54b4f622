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
