"""An environment with a tool of uneven speed, which fails when a test has set a trap for it."""

import json
import os
import random
import signal
import subprocess
import time
import zlib
from collections import Counter
from pathlib import Path

import psutil

from freshper.envs import Env, Observation, Rules, Step

SETTING = "unsteady", "unsteady:Unsteady", {"max_turns": 2}
_TRAP, _MARK = Path("trap.json"), "UNSTEADY_TEST"


class Unsteady(Env):
    rules_type = Rules
    started = Counter()  # by this process

    def start(self, seed, split):
        self.said = str(seed % 100)
        self.started[split] += 1
        if _TRAP.exists() and (trap := json.loads(_TRAP.read_text()))[:2] == [split, self.started[split]]:
            _TRAP.unlink()
            _DEEDS[trap[2]]()
        return Observation(self.said)

    def act(self, reply):
        time.sleep(random.SystemRandom().choice([0, 0, 0, 0.01]))
        self.said += reply
        won = zlib.crc32(self.said.encode()) % 2 == 0
        return Step(Observation("again"), float(won), terminated=won, success=won)


def _overfill():
    import torch

    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


_DEEDS = {
    "overfill": _overfill,
    "die": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "freeze": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "hang": lambda: subprocess.run(["sleep", "600"]),
    "raise": lambda: 1 / 0,
}


def set_trap(split, episode, deed):
    """For the first process that starts so many episodes of the split."""
    _TRAP.write_text(json.dumps([split, episode, deed]))


def is_sprung():
    return not _TRAP.exists()


def mark_new_processes(monkeypatch):
    monkeypatch.setenv(_MARK, str(Path.cwd()))


def left_behind(seconds=0.0):
    """The marked processes that are still there after at most so many seconds."""
    deadline = time.monotonic() + seconds
    while True:
        found = [
            one.info["cmdline"]
            for one in psutil.process_iter(["environ", "cmdline"])
            if (one.info["environ"] or {}).get(_MARK) == str(Path.cwd())
        ]
        if not found or time.monotonic() > deadline:
            return found
        time.sleep(0.1)
