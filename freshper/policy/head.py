"""Log-probs and entropies from hidden states, without ever holding the logits of all tokens.

Those logits would be the largest tensor of an update: 20 GB for 32,768 tokens and Qwen's vocabulary. So they
are made for a chunk of tokens at a time, and the backward pass makes them again.
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from freshper.policy.kernels import compile_for_all_sizes

_compiled = cache(compile_for_all_sizes)


def tokens_per_chunk(device: str, vocabulary: int) -> int:
    """Return the fewest tokens at which the head's matrix products are still fast."""
    if device == "cuda":
        return 4096
    return max(128, 2**19 // vocabulary)


class LogprobHead(nn.Module):
    """A module that shares the parameters of a model's output head, so that ZeRO-3 gathers them for it."""

    def __init__(self, lm_head: nn.Linear) -> None:
        super().__init__()
        self.weight = lm_head.weight  # (vocabulary, width)
        self.bias = lm_head.bias

    def forward(
        self, hidden: Tensor, tokens: Tensor, temperature: float, compiled: bool = False
    ) -> tuple[Tensor, Tensor]:
        """From hidden states (N, width) and tokens (N,), return those tokens' log-probs and the entropies."""
        return _ChunkedLogprobs.apply(hidden, self.weight, self.bias, tokens, temperature, compiled)


class _ChunkedLogprobs(torch.autograd.Function):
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
        device = hidden.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
        hidden = hidden.to(dtype)
        cast_weight, cast_bias = _cast(weight, bias, dtype)
        # As a tensor, the temperature is no constant of the compiled code.
        scale = torch.full((), 1 / temperature, device=hidden.device)
        reduce_logits = _compiled(_reduce_logits) if compiled else _reduce_logits

        results = [
            reduce_logits(nn.functional.linear(rows, cast_weight, cast_bias), targets, scale)
            for rows, targets in _chunks(len(weight), hidden, tokens)
        ]
        logprobs, entropy, logsumexp = (torch.cat(parts) for parts in zip(*results, strict=True))
        ctx.save_for_backward(hidden, weight, bias, tokens, logsumexp, entropy)
        ctx.scale, ctx.compiled = scale, compiled
        return logprobs, entropy

    @staticmethod
    def backward(ctx: Any, grad_logprobs: Tensor, grad_entropy: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, bias, tokens, logsumexp, entropy = ctx.saved_tensors
        cast_weight, cast_bias = _cast(weight, bias, hidden.dtype)
        logits_gradient = _compiled(_logits_gradient) if ctx.compiled else _logits_gradient

        grad_hidden = []
        _, weight_trains, bias_trains, *_ = ctx.needs_input_grad
        grad_weight = torch.zeros_like(weight, dtype=torch.float32) if weight_trains else None
        grad_bias = torch.zeros_like(bias, dtype=torch.float32) if bias_trains else None
        chunks = _chunks(len(weight), hidden, tokens, logsumexp, entropy, grad_logprobs, grad_entropy)
        for rows, *per_token in chunks:
            grad_logits = logits_gradient(
                nn.functional.linear(rows, cast_weight, cast_bias), ctx.scale, *per_token
            )
            grad_hidden.append(grad_logits @ cast_weight)
            if grad_weight is None:
                continue
            if rows.dtype == grad_weight.dtype:
                grad_weight.addmm_(grad_logits.T, rows)
            else:
                grad_weight += grad_logits.T @ rows
            if grad_bias is not None:
                grad_bias += grad_logits.sum(0)
        return torch.cat(grad_hidden), grad_weight, grad_bias, None, None, None


def _reduce_logits(logits: Tensor, tokens: Tensor, scale: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For logits (N, vocabulary) times `scale`, return each row's log-prob, entropy and logsumexp."""
    target = logits.gather(1, tokens[:, None])[:, 0].float() * scale
    shifted = logits.float() * scale
    peak = shifted.amax(1)
    shifted -= peak[:, None]
    weights = shifted.exp()
    total = weights.sum(1)
    entropy = total.log() - weights.mul_(shifted).sum(1) / total
    return target - peak - total.log(), entropy, peak + total.log()


def _logits_gradient(
    logits: Tensor,
    scale: Tensor,
    tokens: Tensor,
    logsumexp: Tensor,
    entropy: Tensor,
    grad_logprobs: Tensor,
    grad_entropy: Tensor,
) -> Tensor:
    """Return the gradient of the logits, as (N, vocabulary).

    With p = softmax(z), the gradient of log p[token] by z is onehot(token) − p, and that of the entropy H is
    −p (log p + H). Here z is the logits times `scale`.
    """
    grad_logprobs = grad_logprobs[:, None] * scale
    grad_entropy = grad_entropy[:, None] * scale
    log_p = (logits.float() * scale).sub_(logsumexp[:, None])
    factor_of_p = torch.addcmul(-grad_logprobs - grad_entropy * entropy[:, None], -grad_entropy, log_p)
    is_target = torch.arange(logits.shape[1], device=logits.device) == tokens[:, None]
    gradient = log_p.exp_().mul_(factor_of_p)
    return torch.where(is_target, gradient + grad_logprobs, gradient).to(logits.dtype)


def _cast(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    return weight.to(dtype), None if bias is None else bias.to(dtype)


def _chunks(vocabulary: int, *per_token: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Split tensors into chunks of equal size, since a last chunk of one token would be compiled apart."""
    first = per_token[0]
    count = math.ceil(len(first) / tokens_per_chunk(first.device.type, vocabulary))
    for chunk in zip(*(values.contiguous().tensor_split(count) for values in per_token), strict=True):
        yield tuple(part.detach() for part in chunk)  # or the compiler would look at the base of each view
