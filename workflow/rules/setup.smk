wildcard_constraints:
    folder=".+",


rule fetch:
    """Downloads and checks a setting's model and data on the login node: compute nodes are often offline."""
    input:
        plan.inputs("fetch"),
    output:
        f"{{folder}}/{FETCHED}",
    log:
        "{folder}/fetch.log",
    retries: 0
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        "python -m freshper fetch {wildcards.folder:q}/spec.yaml >{output:q} 2>{log:q} || {{ cat {log:q} >&2; exit 1; }}"


rule warm_start:
    """Builds the weights that every method of a setting starts from."""
    input:
        ancient(plan.inputs("warm_start")),
    output:
        update(f"{{folder}}/{RECORD}"),  # kept if the rule runs again: stopped runs need these very weights
    log:
        "{folder}/warm_start.log",
    priority: 1
    conda:
        ENVIRONMENT
    threads: plan.threads
    resources:
        **plan.resources(),
    shell:
        "exec python -m freshper launch {wildcards.folder:q}/spec.yaml >{log:q} 2>&1"
