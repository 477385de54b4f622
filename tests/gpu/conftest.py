"""Each test here runs on a GPU under `pytest -m gpu`, and otherwise on a CPU with the stand-ins below."""

import pytest
import torch
from torch.nn.attention import varlen
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from freshper.policy import kernels
from freshper.rollout import decoding


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setattr(kernels, "gpu_capability", lambda: (9, 0))
        monkeypatch.setattr(decoding, "run_and_record", Tape.run_and_record)
    return torch.device(request.param)


@pytest.fixture
def compiling(monkeypatch):
    """Tiny models are compiled too."""
    monkeypatch.setattr(kernels, "_MIN_COMPILED_WIDTH", 0)
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    return torch._dynamo.utils.counters


class Tape(TorchDispatchMode):
    """A CUDA graph's stand-in: it replays the same operators on the same memory, and runs no Python."""

    def __init__(self):
        super().__init__()
        self.calls = []

    @classmethod
    def run_and_record(cls, step, _earlier):
        with cls() as tape, torch.compiler.set_stance("force_eager"):
            step()
        return tape

    def __torch_dispatch__(self, operator, _types, arguments=(), options=None):
        result = operator(*arguments, **options or {})
        assert all(isinstance(one, torch.Tensor) for one in tree_leaves(result)), f"{operator} reads a value"
        assert "lift_fresh" not in str(operator), "a graph cannot copy from the host"
        self.calls.append((operator, arguments, options or {}, result))
        return result

    def replay(self):
        fresh = {}

        def current(value):
            return fresh.get(id(value), value)

        for operator, arguments, options, recorded in self.calls:
            arguments, options = tree_map(current, (arguments, options))
            results = tree_leaves(operator(*arguments, **options))
            fresh.update(zip(map(id, tree_leaves(recorded)), results, strict=True))


def plain_varlen(query, key, value, query_edges, key_edges, scale, window):
    """The kernel as torch documents it: one sequence at a time, with the mask aligned at the end."""
    outputs, groups = [], query.shape[1] // key.shape[1]
    queries = query.double().split(query_edges.diff().tolist())
    keys, values = (
        part.double().repeat_interleave(groups, 1).split(key_edges.diff().tolist()) for part in (key, value)
    )
    for q, k, v in zip(queries, keys, values, strict=True):
        ahead = torch.arange(len(k)) - torch.arange(len(k) - len(q), len(k))[:, None]
        hidden = (ahead > window[1]) | (ahead < -window[0] if window[0] >= 0 else False)
        scores = (torch.einsum("qhd,khd->hqk", q, k) * scale).masked_fill(hidden, -torch.inf)
        outputs.append(torch.einsum("hqk,khd->qhd", scores.softmax(2), v))
    return torch.cat(outputs).to(query.dtype).contiguous()


@varlen._varlen_attn.register_kernel("cpu")
def _forward(query, key, value, query_edges, key_edges, most_queries, most_keys, _causal, scale, window, *_):
    assert query.dtype == key.dtype == value.dtype == torch.bfloat16
    assert query_edges.dtype == key_edges.dtype == torch.int32
    assert (most_queries, most_keys) == (query_edges.diff().max(), key_edges.diff().max())
    output = plain_varlen(query, key, value, query_edges, key_edges, scale, window)
    return output, torch.zeros(query.shape[1], len(query)), torch.zeros(2, dtype=torch.uint64)


@varlen._varlen_attn_backward.register_kernel("cpu")
def _backward(by_output, query, key, value, _output, _lse, query_edges, key_edges, *rest):
    scale, window = rest[-2:]
    _, pull_back = torch.func.vjp(
        lambda *parts: plain_varlen(*parts, query_edges, key_edges, scale, window), query, key, value
    )
    return tuple(gradient.contiguous() for gradient in pull_back(by_output))
