"""Whether a run trains on a GPU, and why it cannot."""

import logging
import os

from freshper.errors import UserError

log = logging.getLogger(__name__)


def claim_device(device: str) -> None:
    """Comes before anything else uses CUDA, and before the data is read, so that a job fails at once."""
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif device == "cuda":
        require_gpu()
    elif os.environ.get("CUDA_VISIBLE_DEVICES", "") not in ("", "-1") and (cause := _why_no_gpu()):
        log.warning("Warning: this process was given a GPU, but trains on the CPU: %s", cause)


def require_gpu() -> None:
    if cause := _why_no_gpu():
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
