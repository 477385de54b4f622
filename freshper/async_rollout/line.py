"""A private gloo group of two: the main process and one sampler. A death breaks only that line."""

import os
import pickle
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from freshper.ranks import PATIENCE
from freshper.trajectory import Trajectory
from freshper.transfers import host_buffer

_FOREVER = timedelta(days=365)  # the learner has a time limit of its own, and a sampler needs none
_PIECE = 1 << 30
BEGUN, OVER = "begun", "over"
"""Keys in the store, which the learner sets."""


@dataclass(frozen=True)
class Reply:
    episodes: list[Trajectory]
    idle: float  # seconds since the sampler's last order
    busy: float
    peak_bytes: int


def open_store(file: str | None) -> dist.Store:
    """Where a run's processes find each other: a file on this machine, or else torchrun's store."""
    if file:
        store: dist.Store = dist.FileStore(file)
        store.set_timeout(PATIENCE)
        return store
    hosts = os.environ.get("RANK") == "0" and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    store = dist.TCPStore(address, port, None, hosts, PATIENCE, wait_for_workers=False, multi_tenant=True)
    return dist.PrefixStore("freshper-samplers", store)


def ready(sampler: int) -> str:
    """The key that a sampler sets before it connects."""
    return f"ready-{sampler}"


def ended(sampler: int) -> str:
    """The key under which its parent says how it ended."""
    return f"ended-{sampler}"


class Line:
    """One thread may send while another receives. Once the other end is gone, both raise RuntimeError."""

    def __init__(self, file: str | None, sampler: int, *, is_learner: bool) -> None:
        store, gloo = dist.PrefixStore(f"line-{sampler}", open_store(file)), dist.ProcessGroupGloo
        self._own, self._other = (0, 1) if is_learner else (1, 0)
        self._group: Any
        if file:  # on one machine, nothing listens to the network
            options = gloo._Options()  # type: ignore[attr-defined]
            options._devices, options._timeout = [gloo.create_device(hostname="127.0.0.1")], PATIENCE
            self._group = gloo(store, self._own, 2, options)
        else:
            self._group = gloo(store, self._own, 2, PATIENCE)

    def send(self, message: object) -> None:
        content = torch.frombuffer(bytearray(pickle.dumps(message)), dtype=torch.uint8)
        self.send_tensor(torch.tensor([len(content)]))
        self.send_tensor(content)

    def receive(self) -> Any:
        length = int(self.receive_tensor(1, torch.int64))
        return pickle.loads(self.receive_tensor(length, torch.uint8).numpy().data)

    def send_tensor(self, values: Tensor) -> None:
        for piece in values.view(torch.uint8).split(_PIECE):
            self._group.send([piece], self._other, self._own).wait(_FOREVER)

    def receive_tensor(self, length: int, dtype: torch.dtype) -> Tensor:
        values = host_buffer(length, dtype)
        for piece in values.view(torch.uint8).split(_PIECE):
            self._group.recv([piece], self._other, self._other).wait(_FOREVER)
        return values
