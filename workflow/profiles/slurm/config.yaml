# How Snakemake talks to SLURM. Your account, partition and job sizes go in cluster.yaml.
executor: slurm
configfile: workflow/profiles/slurm/cluster.yaml
jobs: 64
retries: 10  # after a time limit or a crash; each attempt resumes from the last checkpoint
keep-going: true
rerun-incomplete: true
rerun-triggers: [mtime]  # freshper compares specs itself
latency-wait: 60
slurm-requeue: true
slurm-status-command: squeue  # sacct hangs on a cluster without accounting
slurm-init-seconds-before-status-checks: 15
