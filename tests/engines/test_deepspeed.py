from pathlib import Path

import pytest
from support import RIVALS, STALE_LOSSES, WAYS_TO_TRAIN

pytestmark = [pytest.mark.engines, pytest.mark.usefixtures("importable_helpers")]


@pytest.mark.parametrize("ranks", [1, 2])
def test_every_zero_stage_matches_the_torch_learner(torchrun, ranks, text_model, vision_model, tmp_path):
    script = Path(__file__).with_name("zero_checks.py")
    assert torchrun(ranks, script, text_model, vision_model, tmp_path).count("passed {") == 5 * ranks


def test_every_method_and_backbone_trains_and_resumes_on_two_ranks(torchrun, vision_model, tmp_path):
    script = Path(__file__).with_name("method_checks.py")
    assert torchrun(2, script, vision_model, tmp_path).count("passed ") == 2 * len(WAYS_TO_TRAIN)


def test_the_rivals_and_their_losses_on_two_ranks_with_vllm_and_pictures(torchrun, vision_model, tmp_path):
    script = Path(__file__).with_name("rival_checks.py")
    printed = torchrun(2, script, vision_model, tmp_path)
    assert printed.count("passed ") == 2 * len([*RIVALS, "batch_per", *STALE_LOSSES])


@pytest.mark.download
def test_the_ranks_of_a_node_search_once_between_them(torchrun, tmp_path):
    assert torchrun(2, Path(__file__).with_name("pooling_checks.py"), tmp_path).count("passed") == 2
