"""Checks that this machine has the GPU and the packages that a spec asks for. Importing it is quick."""

import logging
import os
from importlib.util import find_spec

from freshper.config.spec import RunSpec
from freshper.errors import UserError

log = logging.getLogger(__name__)
INSTALL = "Install freshper with its {0} extra; in a clone, `pip install '.[{0}]'`."


def check_engines(spec: RunSpec) -> None:
    """Refuse a spec whose engines or trackers are not installed, or cannot run on this many ranks."""
    if spec.learner == "deepspeed" and find_spec("deepspeed") is None:
        raise UserError(f"learner: deepspeed is missing. {INSTALL.format('gpu')} Or set learner=torch.")
    if spec.sampler == "vllm" and find_spec("vllm") is None:
        raise UserError(f"sampler: vllm is missing. {INSTALL.format('gpu')} Or set sampler=transformers.")
    for tracker in spec.trackers:
        if find_spec(tracker) is None:
            raise UserError(f"trackers: {tracker} is missing. {INSTALL.format(tracker)}")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 and spec.learner != "deepspeed":
        raise UserError("learner: several ranks need learner=deepspeed. Set it, or start one process.")


def claim_device(device: str) -> None:
    """Hide or require the GPU, as the key `device` says. Call it before anything else uses CUDA."""
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif device == "cuda":
        require_gpu()
    elif os.environ.get("CUDA_VISIBLE_DEVICES", "") not in ("", "-1"):
        cause = _why_no_gpu()
        if cause:
            log.warning("Warning: this process was given a GPU, but trains on the CPU: %s", cause)


def require_gpu() -> None:
    cause = _why_no_gpu()
    if cause:
        raise UserError(f"device: torch cannot use a GPU here: {cause} To use the CPU, set device=cpu.")


def _why_no_gpu() -> str | None:
    import torch

    if torch.version.cuda is None and torch.version.hip is None:
        return f"torch {torch.__version__} is a CPU build. Install a CUDA build, as environment.yml does."
    try:
        # `is_available` hides the cause, and is true even for a GPU that this build has no kernels for.
        torch.ones(1, device=f"cuda:{os.environ.get('LOCAL_RANK', 0)}").add_(1).item()
    except RuntimeError as error:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "not set")
        return (
            f"{str(error).strip().splitlines()[0].rstrip('.')}. This torch is built for CUDA "
            f"{torch.version.cuda}, and CUDA_VISIBLE_DEVICES is {visible or 'empty'}. Check that the job has "
            "a GPU for each rank, and that `nvidia-smi` shows that version of CUDA or a later one; "
            "docs/cluster.md says what to install for an older driver."
        )
    return None
