"""A study as jobs, on SLURM or on one machine. Nothing here imports torch.

One run takes this path:

1. The Snakefile calls `snakefile.make_plan`, which expands the study into a `plan.Plan`.
2. The plan writes `spec.yaml` and `job.json` into the run's folder. `sizing` decides what the job asks for.
3. The rule `train` runs `freshper launch`, which `launch` replaces with `freshper train`.
4. When every run has its `result.json`, the rule `tables_and_figures` runs `freshper report`.
"""
