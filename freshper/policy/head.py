"""Log-probs of chosen tokens, from a slice of the vocabulary at a time, forward and backward."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

_LOGITS_AT_ONCE = {"cpu": 1 << 21, "cuda": 1 << 25}  # a CPU's fit in its cache
_ALIGNMENT = {"cpu": 1, "cuda": 128}  # tensor cores work in tiles, and are slow on a ragged width


class Scorer(nn.Module):
    """It shares the parameters of a model's head. Being a module makes ZeRO-3 gather them for it."""

    def __init__(self, head: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = head.weight, head.bias

    def forward(self, hidden: Tensor, tokens: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
        """The log-prob of each place's token, and the entropy there."""
        return _Score.apply(hidden, self.weight, self.bias, tokens, temperature)


class _Score(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None, tokens: Tensor, temperature: float
    ) -> tuple[Tensor, Tensor]:
        kind = hidden.device.type
        hidden = hidden.to(
            torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype
        )
        chosen, summaries = hidden.new_zeros(len(hidden), dtype=torch.float32), []
        for _, logits, column, inside in _slices(hidden, weight, bias, tokens, temperature):
            chosen = torch.where(inside, logits.gather(1, column)[:, 0], chosen)
            peak = logits.amax(1)
            odds = logits.sub_(peak[:, None]).exp()
            summaries.append((peak, odds.sum(1), odds.mul_(logits).sum(1)))
        peaks, masses, moments = map(torch.stack, zip(*summaries, strict=True))
        # Each slice was measured from its own peak. Move them all to the highest.
        peak = peaks.amax(0)
        shifts = peaks - peak
        mass = (shifts.exp() * masses).sum(0)
        entropy = mass.log() - (shifts.exp() * (moments + shifts * masses)).sum(0) / mass
        ctx.save_for_backward(hidden, weight, bias, tokens, peak + mass.log(), entropy)
        ctx.temperature = temperature
        ctx.set_materialize_grads(False)
        return chosen - peak - mass.log(), entropy

    @staticmethod
    def backward(ctx: Any, by_logprob: Tensor | None, by_entropy: Tensor | None) -> tuple[Tensor | None, ...]:
        hidden, weight, bias, tokens, normaliser, entropy = ctx.saved_tensors
        pull = (torch.zeros_like(entropy) if by_logprob is None else by_logprob / ctx.temperature)[:, None]
        to_hidden, to_weight = torch.zeros_like(hidden, dtype=torch.float32), torch.empty_like(weight)
        to_bias = None if bias is None else torch.empty_like(bias)
        for rows, logits, column, inside in _slices(hidden, weight, bias, tokens, ctx.temperature):
            logprobs, push = logits.sub_(normaliser[:, None]), -pull
            if by_entropy is not None:
                push = push - (by_entropy / ctx.temperature)[:, None] * (logprobs + entropy[:, None])
            to_logits = logprobs.exp_().mul_(push).scatter_add_(1, column, pull * inside[:, None])
            to_logits = to_logits.to(hidden.dtype)
            to_hidden += to_logits @ weight[rows].to(hidden.dtype)
            to_weight[rows] = to_logits.T @ hidden
            if to_bias is not None:
                to_bias[rows] = to_logits.sum(0)
        return to_hidden, to_weight, to_bias, None, None


def slice_width(device: str, places: int) -> int:
    return max(1, _LOGITS_AT_ONCE[device] // places // _ALIGNMENT[device]) * _ALIGNMENT[device]


def _slices(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, tokens: Tensor, temperature: float
) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """Rows of the head, their float32 logits, each token's column, and whether it is in this slice."""
    width = slice_width(hidden.device.type, len(hidden))
    for start in range(0, len(weight), width):
        rows = slice(start, start + width)
        parameters = (part[rows].to(hidden.dtype) for part in (weight, bias) if part is not None)
        logits = nn.functional.linear(hidden, *parameters).float().div_(temperature)
        column = (tokens - start).clamp(0, logits.shape[1] - 1)
        yield rows, logits, column[:, None], column == tokens - start
