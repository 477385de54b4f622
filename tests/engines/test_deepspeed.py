from pathlib import Path

import pytest
from support import command

pytestmark = [pytest.mark.engines, pytest.mark.usefixtures("importable_helpers")]
HERE = Path(__file__).parent


def test_every_zero_stage_matches_the_torch_learner_on_one_rank(text_model, vision_model, tmp_path):
    assert "all passed" in command("python", HERE / "deepspeed_checks.py", text_model, vision_model, tmp_path)


def test_every_zero_stage_method_and_loss_on_two_ranks(torchrun, text_model, vision_model, tmp_path):
    printed = torchrun(2, HERE / "deepspeed_checks.py", text_model, vision_model, tmp_path, timeout=1800)
    assert printed.count("all passed") == 2


def test_ranks_that_leave_end_the_threads_of_their_groups(torchrun):
    assert torchrun(2, HERE / "leaving_checks.py").count("passed") == 2


@pytest.mark.download
def test_the_ranks_of_a_node_search_once_between_them(torchrun, tmp_path):
    assert torchrun(2, HERE / "pooling_checks.py", tmp_path).count("passed") == 2
