"""Where a run's time and memory go."""

import resource
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from freshper.ranks import Ranks
from freshper.runs.folder import MetricsRow


class Meter:
    """A phase's memory is how far it has raised the process's peak, so the phases add up to that."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._gpu_used_gb = 0.0
        self._seconds: MetricsRow = defaultdict(float)
        # By phases that have ended, so that an outer one leaves it out.
        self._counted: MetricsRow = defaultdict(float)
        self._growth: MetricsRow = defaultdict(
            float, {f"{kind}_start_gb": gb for kind, gb in _peaks().items()}
        )

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        before = self._uncounted()
        yield
        for kind, amount in self._uncounted().items():
            spent = amount - before[kind]
            self._counted[kind] += spent
            if kind == "time":
                self._seconds[f"time_{phase}"] += spent
            else:
                self._growth[f"{kind}_{phase}_gb"] += spent

    def _uncounted(self) -> MetricsRow:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
            # The driver's own count also holds vLLM's pool, NCCL's buffers and torch's cache.
            free, total = torch.cuda.mem_get_info()
            self._gpu_used_gb = max(self._gpu_used_gb, (total - free) / 1e9)
        readings = {"time": time.perf_counter()} | _peaks()
        return {kind: amount - self._counted[kind] for kind, amount in readings.items()}

    def read(self) -> MetricsRow:
        """The seconds since the last reading, and the memory so far. Every rank must call this."""
        seconds, self._seconds = self._seconds, defaultdict(float)
        peaks = {f"{kind}_peak_gb": gb for kind, gb in _peaks().items()}
        peaks["memory_node_gb"] = (
            max(self._ranks.gather([sum(self._ranks.node.gather([peak_bytes()]))])) / 1e9
        )
        if torch.cuda.is_available():
            peaks["memory_gpu_used_gb"] = max(self._ranks.gather([self._gpu_used_gb]))
        return {key: round(value, 6) for key, value in (seconds | self._growth | peaks).items()}


def peak_bytes() -> int:
    # macOS counts in bytes, and Linux in kibibytes.
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _peaks() -> MetricsRow:
    gpu = {"memory_gpu": torch.cuda.max_memory_allocated() / 1e9} if torch.cuda.is_available() else {}
    return {"memory": peak_bytes() / 1e9} | gpu
