"""Replaces this process with the trainer, under torchrun and srun if the job has several ranks."""

import os
import socket
import sys
from pathlib import Path
from typing import NoReturn

from freshper.workflow.jobs import Job

_MASTER = "FRESHPER_MASTER"


def launch(spec_file: Path) -> NoReturn:
    job = Job.frozen(spec_file.parent)
    train = ["-m", "freshper", "train", str(spec_file)]
    ranks = job.ranks_per_node
    if "SLURM_JOB_ID" in os.environ or ranks > 1:  # Snakemake's count is the login node's, and not per rank
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(max(1, job.cpus // ranks))
    if job.nodes * ranks == 1:
        _become(sys.executable, *train)
    # torchrun would otherwise kill its ranks 30 seconds into their last save.
    os.environ.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", str(job.notice_seconds))
    if _MASTER not in os.environ:
        host = os.environ.get("MASTER_ADDR") or (socket.gethostname() if job.nodes > 1 else "127.0.0.1")
        os.environ[_MASTER] = f"{host} {_free_port()}"
        if job.nodes > 1:
            spread = [f"--nodes={job.nodes}", f"--ntasks={job.nodes}", f"--cpus-per-task={job.cpus}"]
            again = [sys.executable, "-m", "freshper", "launch", str(spec_file)]
            _become("srun", *spread, "--ntasks-per-node=1", "--kill-on-bad-exit", *again)
    host, port = os.environ[_MASTER].split()
    node = os.environ["SLURM_NODEID"] if job.nodes > 1 else 0
    _become(
        *(
            sys.executable,
            "-m",
            "torch.distributed.run",
            f"--nproc-per-node={ranks}",
            f"--nnodes={job.nodes}",
        ),
        *(f"--node-rank={node}", f"--master-addr={host}", f"--master-port={port}", *train),
    )


def _become(*command: str) -> NoReturn:
    # With no parent in between, SLURM's signals reach the trainer and SLURM waits for it.
    os.execvp(command[0], command)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
