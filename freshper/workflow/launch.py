"""Starts a job's command under srun, Apptainer and torchrun, as far as the job needs them.

Each step replaces this process. With no parent in between, SLURM's signals reach the trainer, and SLURM
waits for it to save.
"""

import os
import shutil
import socket
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.runs.folder import RunFolder
from freshper.runs.migrations import read_spec
from freshper.workflow import gpus
from freshper.workflow.jobs import Job

_MASTER = "FRESHPER_MASTER"  # the first node's host and port, where the ranks of several nodes meet
_CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "FRESHPER_CACHE", "FRESHPER_SETUPS")
_HOST_VARIABLES = ("CC", "CXX", "PYTHONHOME", "PYTHONPATH")  # an image has its own compilers and packages


def launch_job(spec_file: Path) -> NoReturn:
    """Become `freshper train SPEC` or `freshper warm-start SPEC`, as the job.json beside the spec says."""
    folder = spec_file.parent
    job = Job.read(folder)
    if "SLURM_JOB_ID" in os.environ or job.launched_per_node > 1:
        # Snakemake's count of threads is the login node's, and is not for each rank.
        threads = max(1, job.cpus // job.launched_per_node)
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)

    if job.nodes > 1 and _MASTER not in os.environ:  # start this same command once on each node
        os.environ[_MASTER] = _master_address(socket.gethostname())
        srun = ["srun", f"--nodes={job.nodes}", f"--ntasks={job.nodes}", f"--cpus-per-task={job.cpus}"]
        srun += ["--ntasks-per-node=1", "--kill-on-bad-exit"]
        os.execvp("srun", [*srun, sys.executable, "-m", "freshper", "launch", str(spec_file)])

    command = [sys.executable]
    with RunFolder(folder).noting_errors(is_main_process=False):
        if job.container:
            command = python_in_image(job.container, read_spec(spec_file), folder, with_gpus=job.gpus > 0)
        if job.shares_machine:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus.claim(job.gpus))
    if job.nodes * job.launched_per_node > 1:
        # torchrun would otherwise kill its ranks 30 seconds into their last save.
        os.environ.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", str(job.notice_seconds))
        command += _torchrun_arguments(job)
    command += ["-m", "freshper", job.command, str(spec_file)]
    os.execvp(command[0], command)


def _torchrun_arguments(job: Job) -> list[str]:
    if job.nodes > 1:
        master, node = os.environ[_MASTER], os.environ["SLURM_NODEID"]
    else:
        master, node = _master_address("127.0.0.1"), "0"
    host, port = master.split()
    arguments = ["-m", "torch.distributed.run", f"--nproc-per-node={job.ranks_per_node}"]
    arguments += [f"--nnodes={job.nodes}", f"--node-rank={node}"]
    arguments += [f"--master-addr={host}", f"--master-port={port}"]
    if job.shares_machine:  # torchrun holds the locks on the GPUs, so its ranks must die with it
        arguments += ["-m", "freshper.process"]
    return arguments


def _master_address(default_host: str) -> str:
    """Return a host and a port that is free on this machine, with a space between them."""
    host = os.environ.get("MASTER_ADDR") or default_host
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"{host} {probe.getsockname()[1]}"


def check_image(image: str) -> None:
    if not Path(image).expanduser().exists():
        raise UserError(
            f"container: there is no image at {image}. Give the path of a .sif file or a sandbox folder; "
            "`apptainer pull` makes one from a docker:// address."
        )
    if not shutil.which("apptainer"):
        raise UserError("container: apptainer is not on PATH. Load its module before you start Snakemake.")


def python_in_image(image: str, spec: RunSpec, folder: Path, with_gpus: bool) -> list[str]:
    """Return the command that starts Python in an Apptainer image, with the job's folders bound."""
    check_image(image)
    command = ["env", *(f"--unset={name}" for name in _HOST_VARIABLES), "PYTHONNOUSERSITE=1"]
    command += ["apptainer", "exec", f"--pwd={Path.cwd()}"]
    if with_gpus:
        command.append("--nv")
    for path in _folders_to_bind(spec, folder):
        escaped = str(path).replace('"', '""')  # Apptainer reads a mount as a line of CSV
        command.append(f'--mount=type=bind,"src={escaped}","dst={escaped}"')
    return [*command, str(Path(image).expanduser().resolve()), "python3"]


def _folders_to_bind(spec: RunSpec, job_folder: Path) -> list[Path]:
    """Return the folders that a job reads or writes. Apptainer itself binds the home folder and /tmp."""
    names = [".", str(job_folder), "results", "~/.cache", spec.model, *_strings_in(spec.rules)]
    names += [os.environ[variable] for variable in _CACHE_VARIABLES if variable in os.environ]
    folders = set()
    for name in names:
        expanded = os.path.expanduser(name)  # noqa: PTH111 (a rule may be prose, on which Path raises)
        if not os.path.exists(expanded):  # noqa: PTH110
            continue
        for path in (Path(expanded).absolute(), Path(expanded).resolve()):  # a link, and where it leads
            folder = path if path.is_dir() else path.parent  # a data file's pictures lie beside it
            folders.add(Path(os.path.normpath(folder)))
    folders.discard(Path("/"))
    return sorted(folder for folder in folders if folders.isdisjoint(folder.parents))


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from _strings_in(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _strings_in(item)
