"""Log-probs of chosen tokens, from the logits of a chunk of tokens at a time, forward and backward."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from freshper.policy.kernels import compile_for_all_sizes

_compiled = cache(compile_for_all_sizes)


def tokens_at_once(device: str, vocabulary: int) -> int:
    """Fewer would make the products slow. A miniature vocabulary needs no chunks."""
    return 4096 if device == "cuda" else max(128, (1 << 19) // vocabulary)


class Scorer(nn.Module):
    """It shares the parameters of a model's head. Being a module makes ZeRO-3 gather them for it."""

    def __init__(self, head: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = head.weight, head.bias

    def forward(
        self, hidden: Tensor, tokens: Tensor, temperature: float, compiled: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The log-prob of each place's token, and the entropy there."""
        return _Score.apply(hidden, self.weight, self.bias, tokens, temperature, compiled)


class _Score(torch.autograd.Function):
    """It keeps no logits. The backward pass computes them again."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        tokens: Tensor,
        temperature: float,
        compiled: bool,
    ) -> tuple[Tensor, Tensor]:
        kind = hidden.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype
        hidden, head = hidden.to(dtype), _cast(weight, bias, dtype)
        # As a tensor, the temperature is no constant of the compiled code.
        scale = torch.full((), 1 / temperature, device=hidden.device)
        summarise = _compiled(_summarise) if compiled else _summarise
        summaries = [
            summarise(nn.functional.linear(rows, *head), chosen, scale)
            for rows, chosen in _chunks(len(weight), hidden, tokens)
        ]
        logprobs, entropy, normaliser = map(torch.cat, zip(*summaries, strict=True))
        ctx.save_for_backward(hidden, weight, bias, tokens, normaliser, entropy)
        ctx.scale, ctx.compiled = scale, compiled
        return logprobs, entropy

    @staticmethod
    def backward(ctx: Any, by_logprob: Tensor, by_entropy: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, bias, *per_token = ctx.saved_tensors
        head = _cast(weight, bias, hidden.dtype)
        gradient = _compiled(_gradient_of_logits) if ctx.compiled else _gradient_of_logits
        to_hidden, to_weight = [], torch.zeros_like(weight, dtype=torch.float32)
        to_bias = None if bias is None else torch.zeros_like(bias, dtype=torch.float32)
        for rows, *columns in _chunks(len(weight), hidden, *per_token, by_logprob, by_entropy):
            to_logits = gradient(nn.functional.linear(rows, *head), ctx.scale, *columns)
            to_hidden.append(to_logits @ head[0])
            if rows.dtype == to_weight.dtype:
                to_weight.addmm_(to_logits.T, rows)
            else:
                to_weight += to_logits.T @ rows
            if to_bias is not None:
                to_bias += to_logits.sum(0)
        return torch.cat(to_hidden), to_weight, to_bias, None, None, None


def _summarise(logits: Tensor, tokens: Tensor, scale: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's log-prob of its token, its entropy, and the logarithm of its normaliser."""
    chosen = logits.gather(1, tokens[:, None])[:, 0].float() * scale
    shifted = logits.float() * scale
    peak = shifted.amax(1)
    odds = shifted.sub_(peak[:, None]).exp()
    mass = odds.sum(1)
    entropy = mass.log() - odds.mul_(shifted).sum(1) / mass
    return chosen - peak - mass.log(), entropy, peak + mass.log()


def _gradient_of_logits(
    logits: Tensor,
    scale: Tensor,
    tokens: Tensor,
    normaliser: Tensor,
    entropy: Tensor,
    by_logprob: Tensor,
    by_entropy: Tensor,
) -> Tensor:
    by_logprob, by_entropy = by_logprob[:, None] * scale, by_entropy[:, None] * scale
    logprobs = (logits.float() * scale).sub_(normaliser[:, None])
    factor = torch.addcmul(-by_logprob - by_entropy * entropy[:, None], -by_entropy, logprobs)
    is_chosen = torch.arange(logits.shape[1], device=logits.device) == tokens[:, None]
    gradient = logprobs.exp_().mul_(factor)
    return torch.where(is_chosen, gradient + by_logprob, gradient).to(logits.dtype)


def _cast(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    return weight.to(dtype), None if bias is None else bias.to(dtype)


def _chunks(vocabulary: int, *per_token: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Equal chunks, since a last one of a single token would be compiled apart."""
    most = tokens_at_once(per_token[0].device.type, vocabulary)
    count = math.ceil(len(per_token[0]) / most)
    for chunk in zip(*(values.contiguous().tensor_split(count) for values in per_token), strict=True):
        yield tuple(part.detach() for part in chunk)  # the compiler would look at the whole that a view is of
