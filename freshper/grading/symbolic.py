"""Asks the server in `algebra.py`, so that SymPy is not imported here and can be given a time limit."""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

_lock = threading.Lock()


@lru_cache(maxsize=65_536)
def equivalent(given: tuple[Any, ...], wanted: tuple[Any, ...], rounding: str) -> bool | None:
    """Return `algebra.is_equal`, or None if it ran out of time or gave up. That outcome is cached too."""
    with _lock:
        server = _server(os.getpid())
        assert server.stdin and server.stdout
        try:
            print(json.dumps([given, wanted, rounding]), file=server.stdin, flush=True)
            verdict = server.stdout.readline()
        except BaseException:
            _server.cache_clear()  # After an interrupt, its next verdict would answer this question.
            raise
    if not verdict:
        raise RuntimeError(f"The grader's SymPy process ended with status {server.wait()}. See above.")
    return {"True": True, "False": False, "None": None}[verdict.strip()]


@cache
def _server(owner: int) -> subprocess.Popen[str]:
    """Return one server for each `owner` process, since a fork must not share its parent's pipes."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("algebra.py"))]
    # SLURM's notice goes to every process of a job, and the trainer still grades before it saves.
    # The server inherits this mask, and ends when its input closes.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        server = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    atexit.register(server.wait)
    atexit.register(server.kill)
    return server
