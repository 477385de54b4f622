"""Products of bfloat16 matrices on a processor that has no instructions for them."""

import warnings
from functools import cache
from typing import Any

import torch

_FEW_ROWS = 16  # up to here, widening the other matrix costs more than it saves


@cache
def multiply_in_float32() -> torch.library.Library:
    """Torch emulates them at a quarter of float32's speed or less, and adds up in float32 either way.

    The kernels stay replaced while the library lives, which the cache sees to.
    """
    library = torch.library.Library("aten", "IMPL")
    if not torch.cpu._is_avx512_bf16_supported():
        with warnings.catch_warnings(action="ignore"):  # that a kernel is replaced
            for name in ("mm", "addmm"):
                library.impl(name, _widened(name), "CPU", with_keyset=True)
    return library


def _widened(name: str) -> Any:
    kernel = torch.library.get_kernel(f"aten::{name}", "CPU")

    def product(keys: Any, *matrices: torch.Tensor, **scales: float) -> torch.Tensor:
        if matrices[-1].dtype != torch.bfloat16 or len(matrices[-2]) <= _FEW_ROWS:
            return kernel.call_boxed(keys, *matrices, **scales)
        return kernel.call_boxed(keys, *(matrix.float() for matrix in matrices), **scales).bfloat16()

    return product
