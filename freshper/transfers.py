"""Copies from the host to a GPU that do not wait for the work that is queued there."""

import numpy as np
import torch
from torch import Tensor


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """On a CPU, the result shares the memory of `values`."""
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    if device.type != "cuda":
        return tensor.to(device)
    # From memory that is not pinned, the host would wait for every earlier kernel.
    return tensor.contiguous().pin_memory().to(device, non_blocking=True)


def host_buffer(length: int, dtype: torch.dtype) -> Tensor:
    """Uninitialised host memory, pinned if there is a GPU to copy it to or from."""
    return torch.empty(length, dtype=dtype, pin_memory=torch.cuda.is_available())
