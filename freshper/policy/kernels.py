"""Which fast paths a run takes: flash attention, compilation and graphs on a GPU, and a BLAS on a CPU."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from freshper.config.spec import MINIATURE, RunSpec
from freshper.errors import UserError
from freshper.policy.attention import PACKABLE
from freshper.runs.provenance import cpu_name

# On a GPU

_AMPERE = (8, 0)
_MIN_COMPILED_WIDTH = 256  # a miniature policy's whole run is shorter than its compilation


@dataclass(frozen=True)
class Kernels:
    """The fast paths of a GPU. A CPU takes none, and neither does a run with `fast_kernels=false`."""

    flash_attention: bool = False
    compiled_head: bool = False
    compiled_layers: bool = False
    cuda_graphs: bool = False
    notes: tuple[str, ...] = ()
    """Each note tells the user why a fast path that they might expect is left out."""

    @property
    def are_plain(self) -> bool:
        return not (self.flash_attention or self.compiled_head or self.compiled_layers or self.cuda_graphs)


PLAIN = Kernels()


def choose_kernels(spec: RunSpec, config: Any) -> Kernels:
    """Return the fast paths that this GPU, the run and the model's transformers `config` allow."""
    capability = gpu_capability()
    if capability is None or not spec.fast_kernels:
        return PLAIN
    text = config.get_text_config()
    if capability < _AMPERE:
        return Kernels(notes=("This GPU is older than an A100, so the run uses plain kernels.",))
    if text.model_type not in PACKABLE:
        return Kernels(notes=(f"A {text.model_type} decoder cannot be packed, so it uses plain kernels.",))

    notes = []
    size = head_size(text)
    has_flash = spec.dtype == "bfloat16" and size <= 256 and size % 8 == 0
    if not has_flash:
        notes.append(
            "Flash attention is off. It needs dtype=bfloat16 and a head size that is a multiple of 8, "
            f"up to 256. This run has {spec.dtype} and {size}."
        )
    # These embeddings read the longest position on the host at every step, which a graph cannot record.
    rescales_rope = any(f"'{kind}'" in str(text.rope_parameters) for kind in ("dynamic", "longrope"))
    if rescales_rope and spec.sampler == "transformers":
        notes.append("CUDA graphs are off, because this model rescales its rotary positions as it goes.")
    is_worth_compiling = text.hidden_size >= _MIN_COMPILED_WIDTH
    # The compiler would trace into the hooks with which ZeRO-3 gathers each layer's weights.
    is_zero3 = spec.learner == "deepspeed" and spec.zero_stage == 3
    return Kernels(
        flash_attention=has_flash,
        compiled_head=is_worth_compiling,
        compiled_layers=is_worth_compiling and not is_zero3,
        cuda_graphs=not rescales_rope,
        notes=tuple(notes),
    )


def gpu_capability() -> tuple[int, int] | None:
    return torch.cuda.get_device_capability() if torch.cuda.is_available() else None


def head_size(text_config: Any) -> int:
    size = getattr(text_config, "head_dim", None)
    return size or text_config.hidden_size // text_config.num_attention_heads


def compile_for_all_sizes(function_or_layer: Any) -> Any:
    """Compile with dynamic shapes. A layer is compiled in place, so that its parameters keep their names."""
    from torch.fx.experimental import _config as shapes

    # Two sizes that are equal at the first call would otherwise be taken to be equal for good.
    shapes.use_duck_shape = False
    # A float would otherwise be passed as a tensor on the host, which a CUDA graph cannot copy.
    torch._dynamo.config.specialize_float = True
    # One layer's code serves training, scoring and sampling, each with and without a sliding window.
    torch._dynamo.config.recompile_limit = 64
    if isinstance(function_or_layer, torch.nn.Module):
        function_or_layer.compile(dynamic=True)
        return function_or_layer
    return torch.compile(function_or_layer, dynamic=True)


@contextmanager
def trying_kernels(engine: str) -> Iterator[None]:
    """Turn a failure in an engine's first use of its fast kernels into advice."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        cause = " ".join(str(error).split())
        raise UserError(
            f"fast_kernels: the {engine}'s fast kernels do not work here ({type(error).__name__}: "
            f"{cause:.400}). Set fast_kernels=false to train with plain ones."
        ) from error


# On a CPU, torch's matrix product is replaced for the whole process. That happens below autograd, so backward
# passes use the replacement too. It lasts as long as the library object that made it.

_MIN_ONEDNN_WIDTH = 256  # for a smaller matrix, oneDNN takes longer to plan each new shape than it saves
_MIN_WIDENED_ROWS = 17  # for fewer, converting the other matrix to float32 costs more than it saves
_blas_libraries: list[torch.library.Library] = []


def choose_blas(spec: RunSpec) -> None:
    """Choose the library that multiplies float32 matrices. torch's own choice, MKL, is slow on AMD's CPUs."""
    _blas_libraries.clear()
    if spec.blas == "numpy":
        _replace_float32_product(_numpy_product, min_width=0)
    elif spec.model != MINIATURE and "AMD" in cpu_name() and torch.backends.mkldnn.is_available():
        _replace_float32_product(_onednn_product, _MIN_ONEDNN_WIDTH)


def _replace_float32_product(product: Callable[[Tensor, Tensor], Tensor], min_width: int) -> None:
    original = torch.library.get_kernel("aten::mm", "CPU")

    def mm(keys: Any, left: Tensor, right: Tensor) -> Tensor:
        if left.dtype == right.dtype == torch.float32 and min(right.shape) >= min_width:
            return product(left, right)
        return original.call_boxed(keys, left, right)

    _blas_libraries.append(_replace_cpu_kernels({"mm": mm}))


def _onednn_product(left: Tensor, right: Tensor) -> Tensor:
    if 2 <= len(left) <= 4:
        # For the few rows of a decoding step, MKL is faster than oneDNN if the weights are its left operand.
        return (right.T @ left.T).T.contiguous()
    if not right.T.is_contiguous():
        right = right.contiguous()  # with any other strides, oneDNN takes a slow reference kernel
    return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")


def _numpy_product(left: Tensor, right: Tensor) -> Tensor:
    result = left.new_empty(len(left), right.shape[1])
    with _numpy_threads().limit(limits=1):  # more would compete with torch's threads
        np.matmul(left.numpy(force=True), right.numpy(force=True), out=result.numpy())
    return result


@cache
def _numpy_threads() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def multiply_in_float32() -> torch.library.Library | None:
    """Multiply bfloat16 matrices in float32, if the CPU has no instructions for them.

    torch would emulate those at a quarter of the speed or less, and it adds up in float32 either way.
    """
    if torch.cpu._is_avx512_bf16_supported():
        return None
    return _replace_cpu_kernels({name: _in_float32(name) for name in ("mm", "addmm")})


def _in_float32(operator: str) -> Callable[..., Tensor]:
    original = torch.library.get_kernel(f"aten::{operator}", "CPU")

    def product(keys: Any, *matrices: Tensor, **scales: float) -> Tensor:
        left, right = matrices[-2:]
        if right.dtype != torch.bfloat16 or len(left) < _MIN_WIDENED_ROWS:
            return original.call_boxed(keys, *matrices, **scales)
        return original.call_boxed(keys, *(matrix.float() for matrix in matrices), **scales).bfloat16()

    return product


def _replace_cpu_kernels(kernels: dict[str, Callable[..., Tensor]]) -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):  # that a kernel is replaced
        for operator, kernel in kernels.items():
            library.impl(operator, kernel, "CPU", with_keyset=True)
    return library
