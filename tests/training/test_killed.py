import multiprocessing
import random
import time

import pytest
from support import assert_same_run, spec_for, train

pytestmark = pytest.mark.slow


def test_twenty_kills_change_nothing(text_model, tmp_path):
    spec = spec_for(
        text_model, method="freshper_is", iterations=80, capacity=20, checkpoint_every=1, eval_every=5
    )
    folder, rng, kills_while_saving = tmp_path / "killed", random.Random(0), 0
    # A fork server spares each attempt the imports.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["freshper.training.loop", "transformers.models.qwen2.modeling_qwen2"])

    def drafts():
        return set(folder.glob("checkpoints/.*.partial"))

    def wait_for(condition):
        while not condition():
            assert trainer.is_alive()
            time.sleep(0.0005)

    for attempt in range(20):
        trainer = processes.Process(target=train, args=(folder, spec))
        abandoned = drafts()
        trainer.start()
        if attempt % 4 == 0:  # while it starts or loads a checkpoint
            time.sleep(rng.uniform(0, 0.4))
        else:
            wait_for(lambda: drafts() - abandoned)  # noqa: B023 (called at once)
            time.sleep(rng.uniform(0, 0.004 if attempt % 2 else 0.3))
        trainer.kill()
        trainer.join()
        assert trainer.exitcode == -9
        kills_while_saving += bool(drafts() - abandoned)
    assert kills_while_saving >= 3
    assert_same_run(train(folder, spec), train(tmp_path / "undisturbed", spec))
