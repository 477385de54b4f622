"""`freshper check-node`: a short real run of each of the paper's models, with random weights."""

import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from freshper.config.resolve import resolve, revise
from freshper.config.spec import EXECUTION_KEYS, RunSpec
from freshper.config.study import Study
from freshper.engines.requirements import INSTALL, require_gpu
from freshper.engines.shapes import MODELS, PaperModel
from freshper.errors import UserError, choose, unknown
from freshper.preflight import node_trial
from freshper.preflight.cost import STATE_BYTES
from freshper.preflight.random_models import skeleton, write_model
from freshper.runs.folder import MetricsRow, RunFolder
from freshper.workflow.sizing import Site, Sizing, profile_folder, read_job_keys

MAX_LOGPROB_ERROR = 0.1  # bfloat16's rounding gives about 0.03, and a wrong mask or stale weights over 1
MAX_GRADIENT_ERROR = 0.25
_MIN_KL = 0.01
_CLEARLY_FASTER = 1.1
_CLEANUP_SHARE = 0.05  # of the time limit, for stopping a trainer and deleting its files
_WEIGHT_BYTES = 2 * 2  # for each parameter: bfloat16, before and after training
_FIRST_STEP = 0.02  # of a typical weight. Adam's first step must put stale weights far past max_logprob_gap

# Any other key could make the check pass without having tested anything.
_ALLOWED_KEYS = EXECUTION_KEYS - {"device", "samplers", "env_threads"}
_ALLOWED_KEYS |= {"batch_size", "context", "dtype", "max_logprob_gap", "lora_rank"}
_SHORT = {
    "iterations": 3,  # the second samples from trained weights, and the third follows a resume
    "stop_after": 2,
    "replay_updates": 1,
    "warmup_iterations": 1,
    "reply_tokens": 64,
    "final_eval": "sample",
    "checkpoint_every": None,
    "checkpoint_minutes": None,
    "warm_start": None,
    "trackers": [],
}
_SMALL = {"device": "auto", "context": 512, "reply_tokens": 16, "kv_cache_gb": 0.25}


@dataclass(frozen=True)
class Trial:
    """The `paper` run of one model's setting, cut down to three iterations on this node."""

    name: str
    model: PaperModel
    spec: RunSpec
    ranks: int
    job_gpus: int
    """How many GPUs the model's job gets in the study, on all of its nodes."""


@dataclass(frozen=True)
class Findings:
    """What a trial measured."""

    rows: list[MetricsRow]
    resuming: str
    speeds: dict[str, float]
    """Each sampler's tokens a second."""
    logprob_error: float
    gradient_error: float
    """How far the fast update's gradient is from the plain one, as a share of the plain one's length."""


def check_models(
    names: Sequence[str], keys: Mapping[str, Any], *, small: bool, minutes: float, scratch: Path | None
) -> bool:
    """Try these models, or all, one after another. Print how each went, and return whether all passed."""
    deadline = time.monotonic() + 60 * minutes * (1 - _CLEANUP_SHARE)
    names = list(dict.fromkeys(choose("model", name, MODELS) for name in names) or MODELS)
    if not small:
        try:
            require_gpu()
        except UserError as error:
            cause = str(error).removeprefix("device: ").partition(" To use the CPU")[0]
            raise UserError(f"{cause} To try the check without a GPU, add --small.") from None
    gpus = torch.cuda.device_count()
    trials = [plan_trial(name, max(1, gpus), small, keys) for name in names]
    for engine in ("deepspeed", "vllm"):
        if find_spec(engine) is None:
            raise UserError(f"{engine} is missing. {INSTALL.format('gpu')}")

    hardware = f"{gpus} × {torch.cuda.get_device_name()}" if gpus else "the CPU, where vLLM does not sleep"
    print(f"Random weights at {'small' if small else 'real'} sizes, on {hardware}.", flush=True)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that it cleans up
    passed = 0
    for done, trial in enumerate(trials):
        # More than an equal share, but a trial that hangs leaves time for the rest.
        seconds = (deadline - time.monotonic()) * 2 / (len(trials) - done + 1)
        with TemporaryDirectory(prefix="freshper-node-check-", dir=scratch) as folder:
            if _run_and_print(trial, Path(folder), max(0, seconds), small):
                passed += 1
    print(f"\n{passed} of {len(trials)} passed.")
    return passed == len(trials)


def plan_trial(name: str, gpus: int, small: bool, keys: Mapping[str, Any]) -> Trial:
    """Return a model's trial, in which each rank gets the share of a batch that it has in the study."""
    for key in keys:
        if key not in _ALLOWED_KEYS:
            raise UserError(f"check-node: {unknown('key', key, _ALLOWED_KEYS)}")
    model = MODELS[name].shrunk() if small else MODELS[name]
    paper = resolve(model.setting, f"{node_trial.__name__}:ScoresLast", "paper")
    sizing = Sizing(Study.load("paper"), read_job_keys(profile_folder() / "cluster.yaml"), Site())
    job = sizing.job("train", Path(), paper)
    ranks = min(gpus, job.ranks_per_node)
    job_gpus = job.nodes * job.ranks_per_node

    groups_per_rank = 1 if small else math.ceil(paper.batch_size / paper.group_size / job_gpus)
    sizes = {
        "batch_size": ranks * groups_per_rank * paper.group_size,
        "eval_episodes": ranks,
        "learning_rate": _FIRST_STEP / math.sqrt(model.text["hidden_size"]),
    }
    spec = revise(paper, {**_SHORT, **sizes, **(_SMALL if small else {}), **keys})

    picture_side = 0
    if model.vision:
        picture_side = 56 if small else 224
    rules = node_trial.WorkloadRules.filling(spec.context, spec.reply_tokens, picture_side)
    workload = {"environment": f"{node_trial.__name__}:Workload", "rules": rules.model_dump()}
    return Trial(name, model, spec.model_copy(update=workload), ranks, job_gpus)


def _run_and_print(trial: Trial, scratch: Path, seconds: float, small: bool) -> bool:
    """Return whether the trial passed. One that fails leaves its log in the current folder."""

    def show(label: str, value: str) -> None:
        print(f"  {label:16} {value}", flush=True)

    spec, log = trial.spec, scratch / "train.log"
    sizes = f"ZeRO-{spec.zero_stage}, context {spec.context}, batch {spec.batch_size}, ranks {trial.ranks}"
    print(f"\n{trial.model.hub_name} as in {spec.env}: {sizes}", flush=True)
    if trial.ranks < trial.job_gpus and not small:
        show("note", f"its jobs get {trial.job_gpus} GPUs; on fewer, each needs more memory.")
    start = time.monotonic()
    try:
        findings = run_trial(trial, scratch, log, seconds)
        for label, value in describe(findings).items():
            show(label, value)
        judge(findings)
    except (UserError, OSError) as error:
        show("FAIL", str(error))
        if log.exists():
            show("log", shutil.copyfile(log, f"node-check-{trial.name}.log"))
        return False
    show("ok", f"in {time.monotonic() - start:.0f} seconds")
    return True


def run_trial(trial: Trial, scratch: Path, log: Path, seconds: float) -> Findings:
    """Train, resume and compare under torchrun. Raise a UserError that names the cause of any failure."""
    deadline = time.monotonic() + seconds
    network = skeleton(trial.model)
    free = shutil.disk_usage(scratch).free
    weight_bytes = _WEIGHT_BYTES * network.num_parameters()
    if free < weight_bytes:
        raise UserError(f"its weights need {_lack_of_room(weight_bytes, free, scratch)}")
    with_checkpoint = weight_bytes + STATE_BYTES * network.num_parameters()
    resumes = free > with_checkpoint

    write_model(network, scratch / "model")
    spec = trial.spec.model_copy(update={"model": str(scratch / "model")})
    run = RunFolder(scratch / "run")
    run.freeze(spec if resumes else spec.model_copy(update={"stop_after": None}))

    def run_module(*module: str, is_stopped: bool = False) -> None:
        arguments = [*module, str(run.spec_file)]
        with log.open("a") as output, _torchrun(trial.ranks, arguments, scratch, output.fileno()) as process:
            try:
                status = process.wait(deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                raise UserError(
                    f"stopped after {seconds:.0f} seconds, {_stage(run, trial)}. It hangs, or the node is "
                    "slow: try this model alone, or raise --minutes."
                ) from None
            finally:
                process.terminate()  # killed outright, torchrun would leave its ranks behind
        if status and not (is_stopped and run.saved()):
            raise UserError(f"{_stage(run, trial)}: {_cause(run, log, status)}")

    run_module("freshper", "train", is_stopped=resumes)
    if resumes:
        start = time.monotonic()
        run_module("freshper", "train")
        resuming = f"{time.monotonic() - start:.0f} seconds to start again and finish the last iteration"
    else:
        resuming = f"not tried, since it needs {_lack_of_room(with_checkpoint, free, scratch)}"
    run_module(node_trial.__name__)
    comparisons = json.loads((run.path / node_trial.COMPARISONS).read_text())
    return Findings(run.metrics(), resuming, **comparisons)


def _lack_of_room(needed: int, free: int, scratch: Path) -> str:
    room = f"{scratch.parent} has {free / 1e9:.1f} GB free"
    return f"{needed / 1e9:.1f} GB, and {room}. Name another folder with --scratch."


def _torchrun(ranks: int, module: Sequence[str], scratch: Path, output: int) -> subprocess.Popen[bytes]:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    variables = {
        "OMP_NUM_THREADS": str(max(1, cores // ranks)),
        "VLLM_CACHE_ROOT": str(scratch / "vllm"),  # what vLLM compiles for this folder is of no later use
        **os.environ,
        "HF_HUB_OFFLINE": "1",
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "1",  # a trial that runs out of time needs no checkpoint
    }
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return subprocess.Popen([*command, "-m", *module], env=variables, stdout=output, stderr=output)


def _stage(run: RunFolder, trial: Trial) -> str:
    """Say how far a trial had come when it failed."""
    if run.is_finished():
        return "while comparing the samplers and the updates"
    rows = len(run.metrics())
    if rows > trial.spec.iterations:
        return "while saving the policy or exiting"
    if run.saved():
        return f"while resuming for iteration {rows}"
    return f"in iteration {rows}" if rows else "before the first iteration"


def _cause(run: RunFolder, log: Path, status: int) -> str:
    """Say why a trial failed."""
    error = run.last_error()
    if error:
        return error.removesuffix(f" (see {run.error_file})")
    # A rank that a signal ended leaves no error of its own, but torchrun names the signal.
    summary = log.read_text(errors="replace").rpartition("Root Cause")[2]
    if "SIGKILL" in summary:
        return "a rank was killed, most likely because the node or the job ran out of memory."
    signals = [line.partition(":")[2].strip() for line in summary.splitlines() if ": Signal " in line]
    return f"{signals[0]}." if signals else f"torchrun ended with status {status}."


def judge(findings: Findings) -> None:
    """Raise a UserError if the findings show a fault. The trainer itself stops at a wide log-prob gap."""
    rows = findings.rows
    for row in rows[1:]:
        if not row["grad_norm"] > 0:  # `not`, here and below, so that NaN fails too
            raise UserError(f"the gradient of iteration {row['iteration']} is 0, so nothing was trained.")
    if rows[1]["replay_kl"] < _MIN_KL:
        raise UserError(
            f"the first update hardly changed the policy (a KL of {rows[1]['replay_kl']:.2g}), "
            "so the log-prob gap says nothing about the weight sync."
        )
    if not rows[-1]["drift"] < MAX_LOGPROB_ERROR:
        raise UserError(
            f"the last iteration began with other weights than the one before ended with: log-probs differ "
            f"by {rows[-1]['drift']:.2g}. Do not rely on checkpoints with these versions of the engines."
        )
    if not (findings.logprob_error < MAX_LOGPROB_ERROR and findings.gradient_error < MAX_GRADIENT_ERROR):
        raise UserError(
            "the fast update differs from the plain one by more than rounding. Set fast_kernels=false."
        )


def describe(findings: Findings) -> dict[str, str]:
    """Return the lines of a trial's summary, by their labels."""
    first, second, last = findings.rows[1:]
    # Speeds are those of the second iteration, when all kernels have been used once.
    sampled = (second["tokens"] - first["tokens"]) / second["time_collect"]
    trained = (second["tokens_trained"] - first["tokens_trained"]) / second["time_update"]
    memory = f"{max(second['memory_node_gb'], last['memory_node_gb']):.1f} GB of RAM"
    if "memory_gpu_used_gb" in last:
        fullest = max(second["memory_gpu_used_gb"], last["memory_gpu_used_gb"])
        memory = f"{fullest:.1f} GB on the fullest GPU, {memory}"
    vllm, own = findings.speeds["vllm"], findings.speeds["transformers"]
    advice = "use sampler=transformers" if own > _CLEARLY_FASTER * vllm else "use sampler=vllm"
    return {
        "log-prob gap": f"{first['logprob_gap']:.3f} at first, {last['logprob_gap']:.3f} after training",
        "gradient norm": f"{second['grad_norm']:.3g}",
        "peak memory": memory,
        "tokens a second": f"{sampled:,.0f} sampled, {trained:,.0f} trained",
        "fast update": (
            f"log-probs differ from the plain update's by {findings.logprob_error:.3f}, "
            f"and the gradient by {findings.gradient_error:.1%}"
        ),
        "samplers": f"{vllm:,.0f} tokens a second with vllm, {own:,.0f} with transformers: {advice}",
        "resuming": findings.resuming,
    }
