"""Runs the trials one after another, and prints how each went."""

import shutil
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from freshper.errors import UserError, choose
from freshper.preflight.node_check.findings import figures, judge
from freshper.preflight.node_check.models import MODELS
from freshper.preflight.node_check.trial import Trial
from freshper.training.devices import require_gpu
from freshper.training.entry import INSTALL

_TIDYING = 0.05  # the share of the time that is kept for stopping a trainer and deleting its files


def check_node(
    names: Sequence[str], keys: Mapping[str, Any], *, small: bool, minutes: float, scratch: Path | None
) -> bool:
    """True if every model passed."""
    deadline = time.monotonic() + 60 * minutes * (1 - _TIDYING)
    names = list(dict.fromkeys(choose("model", name, MODELS) for name in names) or MODELS)
    if not small:
        _require_gpu()
    import torch

    gpus = torch.cuda.device_count()
    trials = [Trial.plan(name, max(1, gpus), small, keys) for name in names]
    for engine in ("deepspeed", "vllm"):
        if find_spec(engine) is None:
            raise UserError(f"{engine} is missing. {INSTALL.format('gpu')}")
    hardware = f"{gpus} × {torch.cuda.get_device_name()}" if gpus else "the CPU, where vLLM does not sleep"
    print(f"Random weights at {'small' if small else 'real'} sizes, on {hardware}.", flush=True)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that it tidies up
    passed = 0
    for done, trial in enumerate(trials):
        # More than an equal share, but one that hangs leaves time for the rest.
        seconds = (deadline - time.monotonic()) * 2 / (len(trials) - done + 1)
        with TemporaryDirectory(prefix="freshper-node-check-", dir=scratch) as folder:
            passed += _attempt(trial, Path(folder), max(0, seconds), small)
    print(f"\n{passed} of {len(trials)} passed.")
    return passed == len(trials)


def _require_gpu() -> None:
    try:
        require_gpu()
    except UserError as error:
        cause = str(error).removeprefix("device: ").partition(" To use the CPU")[0]
        raise UserError(f"{cause} To try the check without a GPU, add --small.") from None


def _attempt(trial: Trial, scratch: Path, seconds: float, small: bool) -> bool:
    from freshper.preflight.node_check.running import run_trial

    spec, log, started = trial.spec, scratch / "train.log", time.monotonic()
    print(
        f"\n{trial.model.hub_name} as in {spec.env}: ZeRO-{spec.zero_stage}, "
        f"context {spec.context}, batch {spec.batch_size}, ranks {trial.ranks}",
        flush=True,
    )
    if trial.ranks < trial.job_gpus and not small:
        _show("note", f"its jobs get {trial.job_gpus} GPUs; on fewer, each needs more memory.")
    try:
        findings = run_trial(trial, scratch, log, seconds)
        for name, value in figures(findings).items():
            _show(name, value)
        judge(findings)
    except (UserError, OSError) as error:
        _show("FAIL", str(error))
        if log.exists():
            _show("log", shutil.copyfile(log, f"node-check-{trial.name}.log"))
        return False
    _show("ok", f"in {time.monotonic() - started:.0f} seconds")
    return True


def _show(name: str, value: str) -> None:
    print(f"  {name:16} {value}", flush=True)
