"""Starts a sampler's process, says how it ended, and leaves nothing of it behind."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import torch

from freshper.async_rollout.line import BEGUN, OVER, ended, open_store

_OF_A_RANK = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_", "ROLE_", "TORCHELASTIC_")
SECONDS_TO_EXIT = 10.0


class SamplerProcess:
    def __init__(self, number: int, file: str | None, gpu: int) -> None:
        """`gpu` counts among those that this process sees. Call it on the main thread, which it dies with."""
        env = {name: value for name, value in os.environ.items() if not name.startswith(_OF_A_RANK)}
        env["PYTHONPATH"] = os.pathsep.join(sys.path)
        if gpus := visible_gpus():
            env["CUDA_VISIBLE_DEVICES"] = gpus[gpu % len(gpus)]
        words = ["-P", "-m", "freshper.async_rollout.process", str(number), str(os.getpid()), file or ""]
        self.process = process = subprocess.Popen(
            [sys.executable, *words], env=env, stdin=subprocess.DEVNULL, process_group=0
        )
        store = open_store(file)

        def watch() -> None:
            status = process.wait()
            with suppress(RuntimeError):  # the store went first
                store.set(ended(number), _cause(status))

        self._watcher = threading.Thread(target=watch, daemon=True)
        self._watcher.start()

    def end(self, grace: float) -> None:
        """Kill it, and what its environments have started, once it has had `grace` seconds to exit."""
        self._watcher.join(grace)
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
            os.killpg(self.process.pid, signal.SIGKILL)
        self._watcher.join(SECONDS_TO_EXIT)


def visible_gpus() -> list[str]:
    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in named.split(",")[:count]] if named else [*map(str, range(count))]


def keep_sampler(number: int) -> None:
    """The whole work of a sampler's rank under torchrun.

    It stays until the learner is done, even if its sampler dies. Were it to fail, torchrun and srun would
    end the learner before that has saved.
    """
    store, told_to_stop = open_store(None), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())
    sampler, grace = SamplerProcess(number, None, int(os.environ["LOCAL_RANK"])), 0.0
    try:
        with suppress(torch.distributed.DistError):  # the store has gone with the learner's node
            # A sampler that exits with 0 has been dismissed, or has lost its learner.
            while not store.check([OVER]) and sampler.process.returncode != 0:
                if told_to_stop.is_set() and not store.check([BEGUN]):
                    return
                time.sleep(0.2)
            grace = float(store.get(OVER)) if store.check([OVER]) else 0.0
    finally:
        sampler.end(grace)


def _cause(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed, perhaps for want of memory"
    return f"died of {signal.strsignal(-status)}" if status < 0 else f"exited with status {status}"
