"""What the Snakemake rules need from Python: the plan of a study, job sizes and the launcher. No torch."""
