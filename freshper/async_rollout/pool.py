"""All of a run's samplers, as the learner sees them."""

import logging
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from freshper.async_rollout.courier import Courier
from freshper.async_rollout.line import BEGUN, OVER, Reply, ended, open_store
from freshper.async_rollout.parent import SECONDS_TO_EXIT, SamplerProcess, visible_gpus
from freshper.async_rollout.placement import RANKS_ARE_SAMPLERS
from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.ranks import Ranks
from freshper.rollout.collector import Task
from freshper.runs.folder import MetricsRow
from freshper.runs.provenance import own_code
from freshper.training.snapshots import Snapshot
from freshper.trajectory import Trajectory

log = logging.getLogger(__name__)
_POLL = 0.1
_SECONDS_TO_START = 3600.0  # at least; vLLM may compile its kernels


class SamplerLost(UserError):
    """Every rank raises it, and only between iterations, so the run can be saved."""


@dataclass(frozen=True)
class Order:
    replies: dict[int, futures.Future[Reply]]  # by sampler; empty on all but the main process
    is_batch: bool


class SamplerPool:
    """Every rank must make the same calls. Only the main process talks to the samplers."""

    def __init__(self, spec: RunSpec, ranks: Ranks) -> None:
        self._spec, self._ranks = spec, ranks
        self._couriers: list[Courier] = []
        self.processes: list[SamplerProcess] = []
        """Those that this process started."""
        self.asked_to_stop = threading.Event()
        self._idle = self._busy = self._peak_bytes = 0.0
        # A batch takes as long as its slowest episode however it is split, so play as many at once as may be.
        self._teams = max(n for n in range(1, max(1, spec.lag) + 1) if spec.samplers % n == 0)

    @contextmanager
    def running(self, model: Path) -> Iterator[None]:
        with ExitStack() as stack:
            if self._ranks.is_main_process:
                here = RANKS_ARE_SAMPLERS not in os.environ
                file = (
                    f"{stack.enter_context(TemporaryDirectory(prefix='freshper-'))}/store" if here else None
                )
                self._store = open_store(file)
                stack.callback(self._end)
                self._store.set(BEGUN, "")
                greeting = self._start_here(file) if file else self._spec, model, own_code(self._spec)
                self._couriers = [Courier(number, file, greeting) for number in range(self._spec.samplers)]
            yield

    @contextmanager
    def noting_sigterm(self) -> Iterator[threading.Event]:
        before = signal.signal(signal.SIGTERM, lambda *_: self.asked_to_stop.set())
        try:
            yield self.asked_to_stop
        finally:
            signal.signal(signal.SIGTERM, before)

    def order(self, tasks: Sequence[Task], weights: Snapshot, batch: int | None = None) -> Order:
        """Returns at once. Teams take the batches in turn, and all samplers share any other order."""
        everyone = range(len(self._couriers))
        team = everyone if batch is None else everyone[batch % self._teams :: self._teams]
        shares = {number: Ranks(place, len(team)).share(tasks) for place, number in enumerate(team)}
        replies = {
            number: self._couriers[number].order(own, weights) for number, own in shares.items() if own
        }
        return Order(replies, batch is not None)

    def wait_until_ready(self) -> None:
        greeted = Order({number: courier.ready for number, courier in enumerate(self._couriers)}, False)
        self.wait(greeted, _SECONDS_TO_START)

    def wait(self, order: Order, at_least: float = 0.0) -> None:
        limit = max(self._spec.sampler_timeout, at_least)
        if failure := self._ranks.broadcast(self._failure(order, limit)):
            raise SamplerLost(failure)

    def episodes(self, order: Order) -> list[Trajectory]:
        self.wait(order)
        replies = [reply.result() for reply in order.replies.values()]
        for reply in replies:
            self._idle += reply.idle
            self._busy += reply.busy * order.is_batch
            self._peak_bytes = max(self._peak_bytes, reply.peak_bytes)
        return self._ranks.broadcast([episode for reply in replies for episode in reply.episodes])

    def read(self) -> MetricsRow:
        """The mean sampler's seconds over the orders since the last reading, and the largest one's memory."""
        row = {"time_sampler_idle": self._idle, "time_sampler_busy": self._busy}
        self._idle = self._busy = 0.0
        row = {name: seconds / self._spec.samplers for name, seconds in row.items()}
        return {
            name: round(n, 6) for name, n in (row | {"memory_sampler_gb": self._peak_bytes / 1e9}).items()
        }

    def _start_here(self, file: str) -> RunSpec:
        """Returns the spec with each process's share of the threads."""
        spec, gpus = self._spec, len(visible_gpus())
        if 0 < gpus <= spec.samplers:
            log.warning(
                "Warning: the learner and %d samplers share %d GPUs, so they slow each other down.",
                *(spec.samplers, gpus),
            )
        for number in range(spec.samplers):
            self.processes.append(SamplerProcess(number, file, gpu=1 + number))
        threads = spec.threads or max(1, torch.get_num_threads() // (1 + spec.samplers))
        torch.set_num_threads(threads)
        return spec.model_copy(update={"threads": threads})

    def _failure(self, order: Order, limit: float) -> str | None:
        """Waits for the order. None if it was played."""
        spec, began, told_at = self._spec, time.monotonic(), None
        while futures.wait(order.replies.values(), _POLL).not_done:
            for number, courier in enumerate(self._couriers):
                if courier.failure or self._store.check([ended(number)]):
                    # Its last reply, or its exit status, may still be on the way.
                    is_lost = futures.wait(order.replies.values(), 5 * _POLL).not_done
                    return f"sampler {number} {self._cause(number)}." if is_lost else None
            now, late = time.monotonic(), [n for n, reply in order.replies.items() if not reply.done()]
            told_at = told_at or (now if self.asked_to_stop.is_set() else None)
            if late and told_at and now - told_at > spec.stop_patience:
                return f"sampler {late[0]} did not finish within stop_patience."
            if late and now - began > limit:
                return (
                    f"sampler {late[0]} has kept the learner waiting for {limit:g} seconds. "
                    "If an environment hangs, give its calls a time limit. If it is only slow, raise "
                    "sampler_timeout."
                )
        return None

    def _cause(self, number: int) -> str | None:
        key = ended(number)
        return self._store.get(key).decode() if self._store.check([key]) else self._couriers[number].failure

    def _end(self) -> None:
        grace = 0.0 if any(one.awaited or one.failure for one in self._couriers) else SECONDS_TO_EXIT
        for courier in self._couriers:
            courier.dismiss()
        self._store.set(OVER, str(grace))
        for process in self.processes:
            process.end(grace)
        for courier in self._couriers:
            courier.join(grace + SECONDS_TO_EXIT)
