"""This process among the others of its job, before torch is imported."""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1


def is_first_rank() -> bool:
    """Also true of a process that torchrun did not start."""
    return os.environ.get("RANK", "0") == "0"


def die_with_parent() -> None:
    """Only Linux offers it. It outlasts an exec."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
