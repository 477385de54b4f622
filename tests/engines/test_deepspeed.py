import os
from pathlib import Path

import pytest
from support import ROOT

pytestmark = pytest.mark.engines


@pytest.mark.parametrize("ranks", [1, 2])
def test_every_zero_stage_matches_the_torch_learner(torchrun, ranks, text_model, vision_model, tmp_path):
    script = Path(__file__).with_name("zero_checks.py")
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    assert torchrun(ranks, script, text_model, vision_model, tmp_path, env=env).count("passed {") == 5 * ranks
