"""Less work inside a decoder's own layers, for the same results."""

import torch
from torch import Tensor, nn

_FEW_ROWS, _LARGE_MATRIX = 32, 1 << 19


class OnlyAt:
    """Runs a token-wise module only at `places`, which are distinct, and leaves zeros elsewhere."""

    def __init__(self, module: nn.Module) -> None:
        self.places: Tensor | None = None
        module.register_forward_pre_hook(self._narrow)
        module.register_forward_hook(self._widen)

    def _narrow(self, _module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        self._shape = inputs[0].shape
        return inputs[0] if self.places is None else inputs[0].index_select(1, self.places)

    def _widen(self, _module: nn.Module, _inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return (
            output
            if self.places is None
            else output.new_zeros(self._shape).index_copy(1, self.places, output)
        )


def speed_up_decoding(network: nn.Module) -> None:
    """Only where it is measured to help: large float32 matrices on a processor with AVX2 and no more."""
    if torch.backends.cpu.get_cpu_capability() == "AVX2" and torch.backends.mkldnn.is_available():
        for module in network.modules():
            large = type(module) is nn.Linear and module.weight.numel() >= _LARGE_MATRIX
            if large and module.weight.is_cpu and module.weight.dtype == torch.float32:
                module.__class__ = _StreamedLinear


class _StreamedLinear(nn.Linear):
    """For a few rows, MKL spends its time repacking the weights. As oneDNN's input, they are only read."""

    def forward(self, input: Tensor) -> Tensor:
        if not torch.is_inference_mode_enabled() or input.numel() > _FEW_ROWS * self.in_features:
            return super().forward(input)
        rows = input.reshape(-1, self.in_features).contiguous()
        columns = torch.ops.mkldnn._linear_pointwise(self.weight, rows, None, "none", [], "")
        output = columns.T.contiguous().view(*input.shape[:-1], -1)
        return output if self.bias is None else output + self.bias
