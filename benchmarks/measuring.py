"""Clocks and memory gauges that mean the same on a CPU and on a GPU."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import torch

from freshper.engines.meter import peak_bytes
from freshper.runs.provenance import cpu_name

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Name = TypeVar("Name")


def print_hardware() -> None:
    gpu = f", {torch.cuda.get_device_name()}" if DEVICE == "cuda" else ""
    print(
        f"{cpu_name()}, {os.cpu_count()} cores{gpu}; torch {torch.__version__} on "
        f"{torch.get_num_threads()} threads; load {os.getloadavg()[0]:.1f} at the start"
    )


def now() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(work: Callable[[], object]) -> float:
    start = now()
    work()
    return now() - start


def in_turn(sides: Mapping[Name, Callable[[], object]], rounds: int) -> dict[Name, float]:
    """Return each side's median seconds. Taking turns spreads a machine's changes of pace over all sides."""
    taken = [{name: seconds(work) for name, work in sides.items()} for _ in range(rounds)]
    return {name: median(turn[name] for turn in taken) for name in sides}


def peak_gb() -> float:
    """Return the peak memory of the GPU if there is one, and otherwise that of this process."""
    return (torch.cuda.max_memory_allocated() if DEVICE == "cuda" else peak_bytes()) / 1e9


def train(folder: Path, *words: str) -> list[dict[str, Any]]:
    """Run the real command, and return its metrics rows."""
    command = [sys.executable, "-m", "freshper", "train", "--out", str(folder), *words]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
