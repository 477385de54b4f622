"""Runs a trial as `freshper train` under torchrun, within a time limit."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from freshper.errors import UserError
from freshper.node_check.trial import Trial
from freshper.node_check.weights import skeleton, write_model
from freshper.runs.folder import MetricsRow, RunFolder


def run_trial(trial: Trial, scratch: Path, log: Path, seconds: float) -> list[MetricsRow]:
    """The run's metrics, or a UserError with the cause of its failure."""
    deadline = time.monotonic() + seconds
    network, run = skeleton(trial.model), RunFolder(scratch / "run")
    _check_room(scratch, 2 * 2 * network.num_parameters())  # in bfloat16, before and after training
    write_model(network, scratch / "model")
    run.freeze(trial.spec.model_copy(update={"model": str(scratch / "model")}))
    with log.open("w") as output, _start(trial.ranks, run.spec_file, scratch, output.fileno()) as torchrun:
        try:
            status = torchrun.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            raise UserError(
                f"stopped after {seconds:.0f} seconds, {_stage(run, trial)}. It hangs, or the node is slow: "
                "try this model alone, or raise --minutes."
            ) from None
        finally:
            torchrun.terminate()  # killed outright, it would leave its ranks behind
    if status:
        raise UserError(f"{_stage(run, trial)}: {_cause(run, log, status)}")
    return run.metrics()


def _check_room(scratch: Path, needed: int) -> None:
    if (free := shutil.disk_usage(scratch).free) < needed:
        raise UserError(
            f"its weights need {needed / 1e9:.1f} GB, and {scratch.parent} has {free / 1e9:.1f} GB free. "
            "Name another folder with --scratch."
        )


def _start(ranks: int, spec_file: Path, scratch: Path, output: int) -> subprocess.Popen[bytes]:
    defaults = {
        "OMP_NUM_THREADS": str(max(1, _cores() // ranks)),
        "VLLM_CACHE_ROOT": str(scratch / "vllm"),  # what it compiles for this folder is of no later use
    }
    forced = {"HF_HUB_OFFLINE": "1", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "1"}  # no checkpoint when stopped
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *meeting]
    return subprocess.Popen(
        [*torchrun, "-m", "freshper", "train", str(spec_file)],
        env=defaults | os.environ | forced,
        stdout=output,
        stderr=output,
    )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _stage(run: RunFolder, trial: Trial) -> str:
    rows = len(run.metrics())
    if rows > trial.spec.iterations:
        return "while saving the policy or exiting"
    return f"in iteration {rows}" if rows else "before the first iteration"


def _cause(run: RunFolder, log: Path, status: int) -> str:
    """A rank that a signal ended leaves no error of its own, but torchrun names the signal."""
    if error := run.last_error():
        return error.removesuffix(f" (see {run.error_file})")
    _, _, summary = log.read_text(errors="replace").rpartition("Root Cause")
    if "SIGKILL" in summary:
        return "a rank was killed, most likely because the node or the job ran out of memory."
    signals = [line.partition(":")[2].strip() for line in summary.splitlines() if ": Signal " in line]
    return f"{signals[0]}." if signals else f"torchrun ended with status {status}."
