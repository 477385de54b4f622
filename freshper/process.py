"""This process's place among the others of its job, without importing torch.

`python -m freshper.process ARGUMENTS` runs `python ARGUMENTS` so that it dies with its parent.
"""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1


def is_first_rank() -> bool:
    """Return whether this is rank 0, or a process that torchrun did not start."""
    return os.environ.get("RANK", "0") == "0"


def die_with_parent() -> None:
    """Have Linux kill this process when its parent ends, even after an exec. Elsewhere, do nothing."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


if __name__ == "__main__":
    die_with_parent()
    os.execv(sys.executable, [sys.executable, "-u", *sys.argv[1:]])
