"""Runs Python as a rank that dies with torchrun, which holds the locks on its GPUs."""

import os
import sys

from freshper.process import die_with_parent

if __name__ == "__main__":
    die_with_parent()
    os.execv(sys.executable, [sys.executable, "-u", *sys.argv[1:]])
