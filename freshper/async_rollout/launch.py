"""Starts and ends the sampler processes. Under torchrun the last ranks do so, and otherwise the learner."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import torch

from freshper.async_rollout.connection import LEARNER_FINISHED, LEARNER_STARTED, SAMPLER_LOST, open_store
from freshper.config.spec import RunSpec
from freshper.errors import UserError

RANKS_ARE_SAMPLERS = "FRESHPER_RANKS_ARE_SAMPLERS"
SECONDS_TO_EXIT = 10.0
_PROGRAM = "freshper.async_rollout.process"
_RANK_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_", "ROLE_", "TORCHELASTIC_")


def split_ranks(spec: RunSpec) -> int | None:
    """Take the samplers out of WORLD_SIZE, and return this rank's number among them. A learner gets None."""
    world = int(os.environ.get("WORLD_SIZE", "1"))
    if world == 1:
        return None
    learners = world - spec.samplers
    if learners < 1 or (learners > 1 and spec.learner != "deepspeed"):
        raise UserError(
            f"samplers: {world} ranks with {spec.samplers} samplers leave {max(0, learners)} to train. "
            f"Start {spec.samplers + 1} ranks, or more with learner=deepspeed."
        )
    os.environ |= {"WORLD_SIZE": str(learners), RANKS_ARE_SAMPLERS: "1"}
    rank = int(os.environ["RANK"])
    return rank - learners if rank >= learners else None


def supervise_sampler(number: int) -> None:
    """Do the work of a sampler's rank under torchrun: start the sampler, and wait for the learner to finish.

    The rank stays even if its sampler dies. Were it to fail, torchrun and srun would end the learner before
    that has saved.
    """
    store = open_store(None)
    stop_requested = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop_requested.set())
    sampler = SamplerProcess(number, None, gpu=int(os.environ["LOCAL_RANK"]))
    grace = 0.0
    try:
        with suppress(torch.distributed.DistError):  # the store has gone with the learner's node
            # A sampler that exits with 0 was told to, or has lost its learner.
            while not store.check([LEARNER_FINISHED]) and sampler.process.returncode != 0:
                if stop_requested.is_set() and not store.check([LEARNER_STARTED]):
                    return
                time.sleep(0.2)
            if store.check([LEARNER_FINISHED]):
                grace = float(store.get(LEARNER_FINISHED))
    finally:
        sampler.kill(grace)


class SamplerProcess:
    """A child process that runs one sampler. It dies with the thread that creates it, so use the main one."""

    def __init__(self, number: int, store_file: str | None, gpu: int) -> None:
        env = {name: value for name, value in os.environ.items() if not name.startswith(_RANK_VARIABLES)}
        env["PYTHONPATH"] = os.pathsep.join(sys.path)
        gpus = visible_gpus()
        if gpus:
            env["CUDA_VISIBLE_DEVICES"] = gpus[gpu % len(gpus)]
        command = [sys.executable, "-P", "-m", "freshper.process", "-P", "-m", _PROGRAM]
        command += [str(number), str(os.getpid()), store_file or ""]
        self.process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, process_group=0)
        store = open_store(store_file)
        self._monitor = threading.Thread(target=self._report_exit, args=(store, number), daemon=True)
        self._monitor.start()

    def kill(self, grace: float) -> None:
        """Kill the sampler and all that its environments started, once it has had `grace` seconds to exit."""
        self._monitor.join(grace)
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
            os.killpg(self.process.pid, signal.SIGKILL)
        self._monitor.join(SECONDS_TO_EXIT)

    def _report_exit(self, store: torch.distributed.Store, number: int) -> None:
        status = self.process.wait()
        if status == -signal.SIGKILL:
            cause = "was killed, perhaps for want of memory"
        elif status < 0:
            cause = f"died of {signal.strsignal(-status)}"
        else:
            cause = f"exited with status {status}"
        with suppress(RuntimeError):  # the store went first
            store.set(SAMPLER_LOST.format(number), cause)


def visible_gpus() -> list[str]:
    """Return the GPUs that this process sees, as CUDA_VISIBLE_DEVICES would name them."""
    count = torch.cuda.device_count()
    names = os.environ.get("CUDA_VISIBLE_DEVICES")
    if names:
        return [name.strip() for name in names.split(",")[:count]]
    return [str(index) for index in range(count)]
