"""Run under torchrun: each method and backbone, with pictures, against one torch process and a restart."""

import sys
from pathlib import Path

import pytest
import torch
from support import WAYS_TO_TRAIN, spec_for

from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.runs.folder import RunFolder
from freshper.training import checkpoints
from freshper.training.loop import TrainingLoop

model, scratch = map(Path, sys.argv[1:])
ranks = Ranks.join()


def trainer(on, **keys):
    spec = spec_for(
        model, env="frozenlake_vlm", capacity=20, max_turns=2, iterations=5, learning_rate=1e-4, **keys
    )
    return TrainingLoop(spec, ModelSource(model), on)


for number, (way, keys) in enumerate(WAYS_TO_TRAIN.items()):
    plain = trainer(Ranks(), **keys)
    whole, resumed = (
        trainer(ranks, learner="deepspeed", zero_stage=2 + number % 2, **keys) for _ in range(2)
    )
    for _ in range(2):
        expected, row = plain.iterate(), whole.iterate()
        # The clipped share hangs on the sign of advantages that are 0 but for rounding.
        for figures in (row, expected):
            figures.pop("replay_clipped", None), figures.pop("loss_clipped", None)
            figures.pop("memory_buffer_gb", None)
        assert not ranks.is_main_process or row == pytest.approx(expected, rel=0.02, abs=1e-4), (
            way,
            row,
            expected,
        )
    whole.iterate()
    checkpoints.save(whole, [], RunFolder(scratch / way))
    checkpoints.resume(resumed, RunFolder(scratch / way))
    resumed.engines.sync_weights()
    for _ in range(2):
        assert whole.iterate() == resumed.iterate(), way
    torch.testing.assert_close(
        *(dict(one.engines.learner.weights()) for one in (whole, resumed)), atol=0, rtol=0
    )
    sys.stdout.write(f"passed {way}\n")
ranks.wait()
ranks.leave()
