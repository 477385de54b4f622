"""Which library multiplies float32 matrices on a CPU. The one that torch picks is slow on AMD's."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from freshper.config.spec import MINIATURE, RunSpec
from freshper.runs.provenance import cpu_name

Product = Callable[[Tensor, Tensor], Tensor]
_NARROWEST = 256  # for a smaller matrix, oneDNN takes longer to plan each new shape than it saves
_replacements: list[torch.library.Library] = []  # a kernel stays replaced while its library lives


def choose_blas(spec: RunSpec) -> None:
    """For the whole process. The kernel is replaced below autograd, so backward passes use it too."""
    _replacements.clear()
    if spec.blas == "numpy":
        _replace_product(_numpy_product(), narrowest=0)
    elif spec.model != MINIATURE and "AMD" in cpu_name() and torch.backends.mkldnn.is_available():
        _replace_product(_onednn_product, _NARROWEST)


def _replace_product(product: Product, narrowest: int) -> None:
    kernel = torch.library.get_kernel("aten::mm", "CPU")

    def mm(keys: Any, left: Tensor, right: Tensor) -> Tensor:
        if left.dtype == right.dtype == torch.float32 and min(right.shape) >= narrowest:
            return product(left, right)
        return kernel.call_boxed(keys, left, right)

    _replacements.append(library := torch.library.Library("aten", "IMPL"))
    with warnings.catch_warnings(action="ignore"):  # that a kernel is replaced
        library.impl("mm", mm, "CPU", with_keyset=True)


def _onednn_product(left: Tensor, right: Tensor) -> Tensor:
    """torch ships oneDNN, but multiplies float32 with Intel's MKL."""
    if not right.T.is_contiguous():
        right = right.contiguous()  # with any other strides, oneDNN takes a slow reference kernel
    return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")


def _numpy_product() -> Product:
    pools = ThreadpoolController().select(user_api="blas")

    def product(left: Tensor, right: Tensor) -> Tensor:
        result = left.new_empty(len(left), right.shape[1])
        with pools.limit(limits=1):  # more would compete with torch's threads
            np.matmul(left.numpy(force=True), right.numpy(force=True), out=result.numpy())
        return result

    return product
