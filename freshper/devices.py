"""The device that a process computes on, and copies to it that do not wait for the work queued there."""

import numpy as np
import torch
from torch import Tensor


def default_device() -> torch.device:
    """Return this process's GPU, or the CPU if it has none."""
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Copy values from the host to a device. On a CPU, the result shares their memory."""
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    if device.type != "cuda":
        return tensor.to(device)
    # From memory that is not pinned, the host would wait for every earlier kernel.
    return tensor.contiguous().pin_memory().to(device, non_blocking=True)


def host_buffer(length: int, dtype: torch.dtype) -> Tensor:
    """Return uninitialised host memory, which is pinned if there is a GPU to copy it to or from."""
    return torch.empty(length, dtype=dtype, pin_memory=torch.cuda.is_available())
