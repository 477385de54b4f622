"""Runs a trial under torchrun, within a time limit: `freshper train`, its resuming, and the comparisons."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from freshper.errors import UserError
from freshper.preflight.costs.bounds import STATE_WIDTH
from freshper.preflight.node_check import comparisons
from freshper.preflight.node_check.findings import Findings
from freshper.preflight.node_check.trial import Trial
from freshper.preflight.node_check.weights import skeleton, write_model
from freshper.runs.folder import RunFolder

_WEIGHT_BYTES = 2 * 2  # of a parameter: in bfloat16, before and after training


def run_trial(trial: Trial, scratch: Path, log: Path, seconds: float) -> Findings:
    """Or a UserError with the cause of its failure."""
    deadline = time.monotonic() + seconds
    network, run = skeleton(trial.model), RunFolder(scratch / "run")
    free, parameters = shutil.disk_usage(scratch).free, network.num_parameters()
    if free < _WEIGHT_BYTES * parameters:
        raise UserError(_no_room("its weights need", _WEIGHT_BYTES * parameters, free, scratch))
    needed = (_WEIGHT_BYTES + STATE_WIDTH) * parameters
    resumes = free > needed
    write_model(network, scratch / "model")
    keys = {"model": str(scratch / "model")} | ({} if resumes else {"stop_after": None})
    run.freeze(trial.spec.model_copy(update=keys))

    def launch(*words: str, stops: bool = False) -> None:
        with log.open("a") as output, _start(trial.ranks, words, scratch, output.fileno()) as torchrun:
            try:
                status = torchrun.wait(deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                raise UserError(
                    f"stopped after {seconds:.0f} seconds, {_stage(run, trial)}. It hangs, or the node is "
                    "slow: try this model alone, or raise --minutes."
                ) from None
            finally:
                torchrun.terminate()  # killed outright, it would leave its ranks behind
        if status and not (stops and run.saved()):
            raise UserError(f"{_stage(run, trial)}: {_cause(run, log, status)}")

    launch("freshper", "train", str(run.spec_file), stops=resumes)
    resuming = f"not tried, since {_no_room('it needs', needed, free, scratch)}"
    if resumes:
        began = time.monotonic()
        launch("freshper", "train", str(run.spec_file))
        resuming = f"{time.monotonic() - began:.0f} seconds to start again and finish the last iteration"
    launch(comparisons.__name__, str(run.spec_file))
    return Findings(run.metrics(), resuming, **json.loads((run.path / comparisons.FINDINGS).read_text()))


def _no_room(subject: str, needed: int, free: int, scratch: Path) -> str:
    return (
        f"{subject} {needed / 1e9:.1f} GB, and {scratch.parent} has {free / 1e9:.1f} GB free. "
        "Name another folder with --scratch."
    )


def _start(ranks: int, words: tuple[str, ...], scratch: Path, output: int) -> subprocess.Popen[bytes]:
    defaults = {
        "OMP_NUM_THREADS": str(max(1, _cores() // ranks)),
        "VLLM_CACHE_ROOT": str(scratch / "vllm"),  # what it compiles for this folder is of no later use
    }
    forced = {"HF_HUB_OFFLINE": "1", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "1"}  # no checkpoint when stopped
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *meeting]
    return subprocess.Popen(
        [*torchrun, "-m", *words],
        env=defaults | os.environ | forced,
        stdout=output,
        stderr=output,
    )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _stage(run: RunFolder, trial: Trial) -> str:
    if run.is_finished():
        return "while comparing the samplers and the updates"
    rows = len(run.metrics())
    if rows > trial.spec.iterations:
        return "while saving the policy or exiting"
    if run.saved():
        return f"while resuming for iteration {rows}"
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
