"""Skips the last layer's MLP wherever no action is predicted.

It saves little, but a run rounds differently without it, and stored specs would no longer repeat exactly.
"""

from torch import Tensor, nn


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
