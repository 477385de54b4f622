"""Which of a GPU's fast paths a run takes. A CPU takes none, and neither does `fast_kernels=false`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.policy.attention import PACKABLE

_AMPERE = (8, 0)
_NARROWEST_COMPILED = 256  # a miniature policy's whole run is shorter than its compilation


@dataclass(frozen=True)
class Kernels:
    flash_attention: bool = False
    compiled_head: bool = False
    compiled_layers: bool = False
    cuda_graphs: bool = False
    notes: tuple[str, ...] = ()
    """Why a fast path that this run could be expected to take is left out."""

    @property
    def are_plain(self) -> bool:
        return not (self.flash_attention or self.compiled_head or self.compiled_layers or self.cuda_graphs)


PLAIN = Kernels()


def choose_kernels(spec: RunSpec, config: Any) -> Kernels:
    """`config` is the model's, from transformers."""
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
    has_graphs = not any(f"'{kind}'" in str(text.rope_parameters) for kind in ("dynamic", "longrope"))
    if not has_graphs and spec.sampler == "transformers":
        notes.append("CUDA graphs are off, because this model rescales its rotary positions as it goes.")
    compiles = text.hidden_size >= _NARROWEST_COMPILED
    # The compiler would trace into the hooks with which ZeRO-3 gathers each layer's weights.
    has_whole_layers = spec.learner != "deepspeed" or spec.zero_stage != 3
    return Kernels(has_flash, compiles, compiles and has_whole_layers, has_graphs, tuple(notes))


def gpu_capability() -> tuple[int, int] | None:
    return torch.cuda.get_device_capability() if torch.cuda.is_available() else None


def compile_for_all_sizes(function_or_layer: Any) -> Any:
    """A layer is compiled in place, so that its parameters keep their names."""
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


def head_size(text_config: Any) -> int:
    size = getattr(text_config, "head_dim", None)
    return size or text_config.hidden_size // text_config.num_attention_heads


@contextmanager
def trying_kernels(engine: str) -> Iterator[None]:
    """Turns a failure in an engine's first use of its fast kernels into advice."""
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
