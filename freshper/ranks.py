"""The processes that torchrun started, or this one alone."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, Self, TypeVar
from weakref import ref

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

T = TypeVar("T")
PATIENCE = timedelta(hours=3)  # one rank may be making a warm start, or playing a long episode


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    _cpu_group: Any = None  # a weak reference, since a group's threads live as long as anything holds it
    _node_size: int = 1

    @classmethod
    def join(cls) -> Self:
        """Open the process group that DeepSpeed and vLLM need, even for one process."""
        launched = "RANK" in os.environ
        for name, alone in {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}.items():
            os.environ.setdefault(name, alone)
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        backend = "nccl" if torch.cuda.is_available() else "gloo"
        # DeepSpeed makes groups of its own without a time limit, and NCCL's default is ten minutes.
        distributed_c10d.default_pg_timeout = distributed_c10d.default_pg_nccl_timeout = PATIENCE
        if launched:
            dist.init_process_group(backend)
        else:
            # vLLM insists on an address, which it does not use once the group exists.
            os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
            os.environ.setdefault("MASTER_PORT", "0")
            dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
        node_size = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))  # which vLLM overwrites on a CPU
        return cls(dist.get_rank(), dist.get_world_size(), ref(dist.new_group(backend="gloo")), node_size)

    @cached_property
    def node(self) -> "Ranks":
        """Those on this machine. All ranks must first ask for it together."""
        if (size := min(self._node_size, self.size)) == 1:
            return Ranks()
        nodes = [list(range(self.size)[first : first + size]) for first in range(0, self.size, size)]
        group, _ = dist.new_subgroups_by_enumeration(nodes, backend="gloo")
        return Ranks(self.rank % size, len(nodes[self.rank // size]), ref(group))  # samplers fill up the last

    @cached_property
    def background(self) -> "Ranks":
        """The same ranks on a line of their own, for a second thread. All must first ask for it together."""
        return self if self.size == 1 else Ranks(self.rank, self.size, ref(dist.new_group(backend="gloo")))

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This rank's part of a list that every rank holds. The parts, end to end, are the list."""
        return items[len(items) * self.rank // self.size : len(items) * (self.rank + 1) // self.size]

    def gather(self, items: Sequence[T]) -> list[T]:
        """Every rank's items, end to end, on every rank."""
        if self.size == 1:
            return list(items)
        parts: list[Any] = [None] * self.size
        dist.all_gather_object(parts, items, self._cpu_group())
        return [item for part in parts for item in part]

    def broadcast(self, value: T | None) -> T:
        """The leader's value, on every rank."""
        box: list[Any] = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, group=self._cpu_group(), group_src=0)
        return box[0]

    def overwrite(self, tensor: torch.Tensor) -> None:
        """With the leader's, over the devices' own links."""
        if self.size > 1:
            dist.broadcast(tensor, src=0)

    def wait(self) -> None:
        self.gather([])

    def leave(self) -> None:
        """Close the process group, after `wait`. Left open, its threads may abort the exiting interpreter."""
        if self._cpu_group is not None and dist.is_initialized():
            dist.destroy_process_group()
