"""The memory estimate against the tensors that a learner really holds on the CPU."""

import gc
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch
from support import spec_for, trajectory

from freshper.engines import memory
from freshper.engines.build import build_learner
from freshper.engines.shapes import MODELS, Shape
from freshper.learner.learner import IMITATION
from freshper.policy.source import ModelSource
from freshper.preflight.random_models import skeleton, write_model

TOKENS = 32


def write_wide_model(folder):
    """Write a model whose weights, like a real one's, outweigh the activations of a few tokens."""
    model = MODELS["0.5B"].shrunk()
    write_model(
        skeleton(replace(model, text=model.text | {"vocab_size": 512, "num_hidden_layers": 8})), folder
    )
    return folder


def live_storages():
    tensors = [one for one in gc.get_objects() if type(one) in (torch.Tensor, torch.nn.Parameter)]
    return {one.untyped_storage().data_ptr(): one.untyped_storage() for one in tensors if one.is_cpu}


def estimate_over_real(folder, ranks, **keys):
    """Return the estimate as a share of the real bytes, between two updates and at the second's peak."""
    spec = spec_for(folder, micro_batch_tokens=TOKENS, fast_kernels=False, offload_reference=False, **keys)
    source, before = ModelSource(folder), live_storages()
    learner = build_learner(spec, source, ranks)
    batch = [trajectory(range(10 + n, 2 + n + TOKENS), [(7,) * 8]) for n in range(2 * ranks.size)]
    learner.step(batch, IMITATION, 0.0)
    held = sum(storage.nbytes() for address, storage in live_storages().items() if address not in before)

    with torch.profiler.profile(profile_memory=True) as profile:
        learner.step(batch, IMITATION, 0.0)
    events = profile.profiler.kineto_results.events()
    changes = sorted((event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]")
    peak = held + np.cumsum([size for _, size in changes]).max()

    phases = memory.estimate(spec, Shape(source.config), memory.Gpus(80, ranks.size), TOKENS)
    for parts in phases.values():
        for part in ("CUDA", "sampler", "cache"):
            parts.pop(part, None)
    phases.pop("start", None)
    return sum(phases["sampling"].values()) / held, memory.peak(phases) / peak


def check_zero_memory(scratch, ranks):
    from freshper.learner import deepspeed_engine

    folder = write_wide_model(scratch / f"wide{ranks.rank}")
    assert memory._ZERO_BUCKET == deepspeed_engine.BUCKET_SIZE
    bucket = 140_000  # a small share of the model, as at a real size
    with patch.object(deepspeed_engine, "BUCKET_SIZE", bucket), patch.object(memory, "_ZERO_BUCKET", bucket):
        # On several ranks, ZeRO-3 would keep all of this model's small matrices whole.
        for stage in (1, 2, 3) if ranks.size == 1 else (1, 2):
            keys = {"learner": "deepspeed", "zero_stage": stage, "dtype": "bfloat16"}
            held, peak = estimate_over_real(folder, ranks, **keys)
            assert 0.97 < held < 1.03, (stage, held)
            # With several ranks, the profiler's peak differs from one run to the next.
            assert ranks.size > 1 or 0.9 < peak < 1.15, (stage, peak)
