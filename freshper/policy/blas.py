"""Which library multiplies float32 matrices on a CPU. NumPy's is faster than torch's on some processors."""

import warnings
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

_replacements: list[torch.library.Library] = []  # a kernel stays replaced while its library lives


def choose_blas(name: str) -> None:
    """For the whole process. The kernel is replaced below autograd, so backward passes use it too."""
    _replacements.clear()
    if name == "numpy":
        _replacements.append(library := torch.library.Library("aten", "IMPL"))
        with warnings.catch_warnings(action="ignore"):  # that a kernel is replaced
            library.impl("mm", _numpy_product(), "CPU", with_keyset=True)


def _numpy_product() -> Any:
    kernel = torch.library.get_kernel("aten::mm", "CPU")
    pools = ThreadpoolController().select(user_api="blas")

    def product(keys: Any, left: Tensor, right: Tensor) -> Tensor:
        if not left.dtype == right.dtype == torch.float32:
            return kernel.call_boxed(keys, left, right)
        result = left.new_empty(len(left), right.shape[1])
        with pools.limit(limits=1):  # more would compete with torch's threads
            np.matmul(left.numpy(force=True), right.numpy(force=True), out=result.numpy())
        return result

    return product
