"""A Llama-like decoder's own arithmetic in fewer operations, for float32 on a CPU.

A miniature model spends more time between transformers' modules than in them. Each sum here is
made in transformers' order, forward and backward, so the results are the same to the last bit.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

from freshper.policy.attention import Attention
from freshper.policy.few_rows import linear

KINDS = frozenset({"llama", "qwen2", "qwen2_vl_text", "qwen2_5_vl_text"})


def fits(decoder: Any) -> bool:
    return decoder.config.model_type in KINDS and decoder.config.hidden_act == "silu"


class DirectDecoder:
    """It holds the decoder's own parameters, and so runs none of its modules' hooks."""

    def __init__(self, decoder: Any) -> None:
        self._layers = [_Layer(layer) for layer in decoder.layers]
        self._rotary, self._norm = decoder.rotary_emb, _Norm(decoder.norm)

    def __call__(self, hidden: Tensor, positions: Tensor, attend: Attention, places: Tensor | None) -> Tensor:
        """(tokens, width) in and out. The last MLP runs only at `places`, as with `OnlyAt`."""
        rotate = _Rotation(*self._rotary(hidden, positions))
        for layer in self._layers:
            hidden = layer.attention(hidden, rotate, attend).add_(hidden)
            normed = layer.mlp_norm(hidden)
            if places is None or layer is not self._layers[-1]:
                hidden = layer.mlp(normed).add_(hidden)
            else:
                hidden = hidden.index_add(0, places, layer.mlp(normed.index_select(0, places)))
        return self._norm(hidden)


class _Norm:
    def __init__(self, module: Any) -> None:
        self._weight, self._epsilon = module.weight, module.variance_epsilon

    def __call__(self, hidden: Tensor) -> Tensor:
        return torch.rms_norm(hidden, hidden.shape[1:], self._weight, self._epsilon)


class _Rotation:
    def __init__(self, cos: Tensor, sin: Tensor) -> None:
        self._cos, self._sin = cos[0, :, None], sin[0, :, None]
        self._half = cos.shape[-1] // 2
        self._sin[:, :, : self._half].neg_()

    def __call__(self, heads: Tensor) -> Tensor:
        return (heads * self._cos).add_(heads.roll(self._half, 2).mul_(self._sin))


class _Layer:
    def __init__(self, layer: Any) -> None:
        own, mlp = layer.self_attn, layer.mlp
        self._attention_norm, self.mlp_norm = (
            _Norm(layer.input_layernorm),
            _Norm(layer.post_attention_layernorm),
        )
        parts = (own.q_proj, own.k_proj, own.v_proj, own.o_proj, mlp.gate_proj, mlp.up_proj, mlp.down_proj)
        *self._qkv, self._out, self._gate, self._up, self._down = ((one.weight, one.bias) for one in parts)
        self._number, self._head_size, self._scale = own.layer_idx, own.head_dim, own.scaling
        self._window = getattr(own, "sliding_window", None)

    def attention(self, hidden: Tensor, rotate: _Rotation, attend: Attention) -> Tensor:
        normed, tokens = self._attention_norm(hidden), hidden.shape[0]
        query, key, value = (linear(normed, *part).view(tokens, -1, self._head_size) for part in self._qkv)
        heard = attend(self._number, rotate(query), rotate(key), value, self._scale, self._window)
        return linear(heard.reshape(tokens, -1), *self._out)

    def mlp(self, hidden: Tensor) -> Tensor:
        return linear(silu(linear(hidden, *self._gate)) * linear(hidden, *self._up), *self._down)
