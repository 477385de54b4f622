"""Runs SymPy in a process of its own, so that a comparison can be given a time limit.

A signal reaches only the main thread, and cannot stop every computation.
So a server imports it once, and forks for each comparison a child that the kernel ends on overrun.
"""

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

CPU_SECONDS = 1.0
"""The limit counts CPU time rather than wall time, so that a busy machine gives the same grades."""

_EQUAL, _DIFFERENT, _GAVE_UP = 0, 2, 3
_VERDICTS = {_EQUAL: True, _DIFFERENT: False, _GAVE_UP: None, -signal.SIGPROF: None}  # by a child's status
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
        raise RuntimeError(
            f"The grader's SymPy process ended with status {server.wait()}; its error is above."
        )
    return _VERDICTS[int(verdict)]


@cache
def _server(owner: int) -> subprocess.Popen[str]:
    """Return one server for each `owner` process, since a fork must not share its parent's pipes."""
    command = [sys.executable, "-P", __file__]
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


def _serve() -> None:
    sys.path.append(str(Path(__file__).parents[2]))  # The package may be run without being installed.
    from freshper.grading.algebra import is_equal

    x, one, two = ("name", "x"), ("number", "1"), ("number", "2")
    # Children inherit what this first proof imports, and so never spend their time on it.
    is_equal(("+", ("^", ("sin", x), two), ("^", ("cos", x), two)), one, "0")
    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            try:
                os._exit(_EQUAL if is_equal(*json.loads(line)) else _DIFFERENT)
            except Exception:  # SymPy raises many kinds on odd input, and no reply may end a run.
                os._exit(_GAVE_UP)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status not in _VERDICTS:  # A crash or a kill says nothing about the answer.
            sys.exit(f"SymPy ended with status {status} on {line}")
        print(status, flush=True)


if __name__ == "__main__":
    _serve()
