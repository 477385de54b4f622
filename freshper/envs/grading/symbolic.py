"""math-verify in a process of its own.

Its time-outs rest on signals, which reach only the main thread and cannot stop every computation.
So a server imports it once, and forks for each comparison a child that the kernel ends on overrun.
"""

import atexit
import json
import logging
import os
import re
import signal
import subprocess
import sys
import threading
from functools import cache, lru_cache

CPU_SECONDS = 1.0
"""CPU time rather than wall time, so that a busy machine gives the same grades."""

_one_at_a_time = threading.Lock()


@lru_cache(maxsize=65_536)
def equivalent(answer: str, reference: str) -> bool:
    with _one_at_a_time:
        server = _server(os.getpid())
        assert server.stdin and server.stdout
        try:
            print(json.dumps([answer, reference]), file=server.stdin, flush=True)
            verdict = server.stdout.readline()
        except BaseException:
            _server.cache_clear()  # After an interrupt, its next verdict would answer this question.
            raise
    if not verdict:
        raise RuntimeError(f"The math-verify process ended with status {server.wait()}; its error is above.")
    return bool(json.loads(verdict))


@cache
def _server(owner: int) -> subprocess.Popen[str]:
    """One per `owner` process, since a fork must not share its parent's pipes."""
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


def _compare(answer: str, reference: str) -> bool:
    from math_verify import parse, verify

    given, wanted = (parse(_boxed_latex(text), parsing_timeout=None) for text in (answer, reference))
    return bool(verify(wanted, given, timeout_seconds=None))


def _boxed_latex(text: str) -> str:
    text = re.sub(r"√\s*(\d+(?:\.\d+)?|\w|\([^()]*\))", r"√{\1}", text).replace("√", r"\sqrt")
    return rf"\boxed{{{text.strip('$ ')}}}"


def _serve() -> None:
    logging.getLogger("math_verify").setLevel(logging.ERROR)  # It warns that its own time-outs are off.
    _compare(r"\frac{\sqrt{8}}{2} + x^2", r"x^{2} + \sqrt{2}")  # Children inherit warm parsers.
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            os._exit(0 if _compare(*json.loads(line)) else 2)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status not in (0, 2, -signal.SIGPROF):  # a crash or a kill says nothing about the answer
            sys.exit(f"math-verify ended with status {status} on {line}")
        print(json.dumps(status == 0), flush=True)


if __name__ == "__main__":
    _serve()
