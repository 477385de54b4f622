# The one place for your cluster. Any key of a job also works on the command line: --config account=lab
# A machine with GPUs and no SLURM also takes its jobs' GPU counts from here.
study: paper
cluster:
  every_job:
    account: null    # null: your default
    partition: null  # null: the cluster's default
    nodes: 1
    gpus: 1          # gpus, cpus and memory_gb are for each node
    gpu_memory_gb: null  # of each GPU, such as 80; a run that cannot fit is then refused before it queues
    cpus: 8
    memory_gb: 64
    hours: 24        # or 24:00:00; a run that needs longer saves, and resumes in a new job
    notice_seconds: 900  # before the limit; it must cover one iteration and one save
    container: null  # the path of an Apptainer image in which every job runs
    gres: null       # such as gpu:a100, if you must name the type of GPU
    slurm_extra: null  # more options for sbatch, such as --mail-type=FAIL
  by_model:          # estimates for GPUs with 80 GB
    miniature: {gpus: 0, cpus: 1, memory_gb: 4, hours: 2}
    HuggingFaceTB/SmolLM2-135M-Instruct: {memory_gb: 32, hours: 4}
    HuggingFaceTB/SmolVLM-256M-Instruct: {memory_gb: 32, hours: 8}
    Qwen/Qwen2.5-0.5B-Instruct: {gpus: 1}
    Qwen/Qwen2.5-VL-3B-Instruct: {gpus: 4, cpus: 32, memory_gb: 256}
    Qwen/Qwen2.5-7B-Instruct: {gpus: 8, cpus: 64, memory_gb: 512}
