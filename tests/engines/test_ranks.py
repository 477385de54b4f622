from pathlib import Path

import pytest

pytestmark = pytest.mark.engines


def test_ranks_that_leave_end_the_threads_of_their_groups(torchrun):
    assert torchrun(2, Path(__file__).with_name("leaving_checks.py")).count("passed") == 2
