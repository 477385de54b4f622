"""Replaces this process with a job's command, under srun, Apptainer and torchrun as the job needs."""

import os
import socket
import sys
from pathlib import Path
from typing import NoReturn

from freshper.config.spec import RunSpec
from freshper.runs.folder import RunFolder
from freshper.workflow import container, gpus
from freshper.workflow.jobs import Job

_MASTER = "FRESHPER_MASTER"


def launch(spec_file: Path) -> NoReturn:
    folder = spec_file.parent
    job = Job.frozen(folder)
    ranks = job.launched_per_node
    if "SLURM_JOB_ID" in os.environ or ranks > 1:  # Snakemake's count is the login node's, and not per rank
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(max(1, job.cpus // ranks))
    if job.nodes > 1 and _MASTER not in os.environ:
        os.environ[_MASTER] = _master(socket.gethostname())
        spread = [f"--nodes={job.nodes}", f"--ntasks={job.nodes}", f"--cpus-per-task={job.cpus}"]
        again = [sys.executable, "-m", "freshper", "launch", str(spec_file)]
        _become("srun", *spread, "--ntasks-per-node=1", "--kill-on-bad-exit", *again)
    python = [sys.executable]
    with RunFolder(folder).noting_errors(is_main_process=False):
        if job.container:
            python = container.python_in(job.container, RunSpec.read(spec_file), folder, job.gpus > 0)
        if job.shares_machine:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus.claim(job.gpus))
    torchrun = _torchrun(job) if job.nodes * ranks > 1 else []
    _become(*python, *torchrun, "-m", "freshper", job.command, str(spec_file))


def _torchrun(job: Job) -> list[str]:
    # torchrun would otherwise kill its ranks 30 seconds into their last save.
    os.environ.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", str(job.notice_seconds))
    host, port = (os.environ[_MASTER] if job.nodes > 1 else _master("127.0.0.1")).split()
    node = os.environ["SLURM_NODEID"] if job.nodes > 1 else 0
    return [
        *("-m", "torch.distributed.run", f"--nproc-per-node={job.ranks_per_node}", f"--nnodes={job.nodes}"),
        *(f"--node-rank={node}", f"--master-addr={host}", f"--master-port={port}"),
        *(["-m", "freshper.workflow.rank"] if job.shares_machine else []),
    ]


def _master(host: str) -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"{os.environ.get('MASTER_ADDR') or host} {probe.getsockname()[1]}"


def _become(*command: str) -> NoReturn:
    # With no parent in between, SLURM's signals reach the trainer and SLURM waits for it.
    os.execvp(command[0], command)
