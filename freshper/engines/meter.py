"""Measures how much time and memory each phase of a run takes."""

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
    """Times the blocks under `with meter("phase")`. An outer phase leaves out what its inner phases took.

    A phase's memory is how far it has raised the process's peak, so the phases add up to that peak.
    """

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._seconds: MetricsRow = defaultdict(float)
        self._memory: MetricsRow = defaultdict(float)
        self._memory.update({f"{kind}_start_gb": gb for kind, gb in _peaks_gb().items()})
        self._attributed: MetricsRow = defaultdict(float)  # to the phases that have ended
        self._gpu_used_gb = 0.0

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        before = self._unattributed()
        yield
        for kind, amount in self._unattributed().items():
            spent = amount - before[kind]
            self._attributed[kind] += spent
            if kind == "time":
                self._seconds[f"time_{phase}"] += spent
            else:
                self._memory[f"{kind}_{phase}_gb"] += spent

    def read(self) -> MetricsRow:
        """Return the seconds since the last reading, and the memory so far. Every rank must call this."""
        row = self._seconds | self._memory | {f"{kind}_peak_gb": gb for kind, gb in _peaks_gb().items()}
        self._seconds.clear()
        node_bytes = sum(self._ranks.node.gather([peak_bytes()]))
        row["memory_node_gb"] = max(self._ranks.gather([node_bytes])) / 1e9
        if torch.cuda.is_available():
            row["memory_gpu_used_gb"] = max(self._ranks.gather([self._gpu_used_gb]))
        return {key: round(value, 6) for key, value in row.items()}

    def _unattributed(self) -> MetricsRow:
        """Return the clock and the memory peaks, less what the finished phases account for."""
        if torch.cuda.is_available():
            torch.cuda.synchronize()
            # The driver's own count also holds vLLM's pool, NCCL's buffers and torch's cache.
            free, total = torch.cuda.mem_get_info()
            self._gpu_used_gb = max(self._gpu_used_gb, (total - free) / 1e9)
        readings = {"time": time.perf_counter()} | _peaks_gb()
        return {kind: amount - self._attributed[kind] for kind, amount in readings.items()}


def peak_bytes() -> int:
    """Return this process's peak resident memory."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _peaks_gb() -> MetricsRow:
    peaks = {"memory": peak_bytes() / 1e9}
    if torch.cuda.is_available():
        peaks["memory_gpu"] = torch.cuda.max_memory_allocated() / 1e9
    return peaks
