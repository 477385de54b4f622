"""The processes that train one run together, and the messages between them."""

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
TIMEOUT = timedelta(hours=3)  # one rank may be making a warm start, or playing a long episode


@dataclass(frozen=True)
class Ranks:
    """One process's place in a group. `Ranks()` is a process on its own, which needs no process group."""

    rank: int = 0
    size: int = 1
    _cpu_group: Any = None  # a weak reference, since a group's threads live as long as anything holds it
    _node_size: int = 1

    @classmethod
    def join(cls) -> Self:
        """Open the process group that DeepSpeed and vLLM need, even for one process."""
        is_under_torchrun = "RANK" in os.environ
        os.environ.setdefault("RANK", "0")
        os.environ.setdefault("LOCAL_RANK", "0")
        os.environ.setdefault("WORLD_SIZE", "1")
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        backend = "nccl" if torch.cuda.is_available() else "gloo"
        # DeepSpeed makes groups of its own without a time limit, and NCCL's default is ten minutes.
        distributed_c10d.default_pg_timeout = distributed_c10d.default_pg_nccl_timeout = TIMEOUT
        if is_under_torchrun:
            dist.init_process_group(backend)
        else:
            # vLLM insists on an address, which it does not use once the group exists.
            os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
            os.environ.setdefault("MASTER_PORT", "0")
            dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
        node_size = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))  # read now, as vLLM overwrites it on a CPU
        return cls(dist.get_rank(), dist.get_world_size(), ref(dist.new_group(backend="gloo")), node_size)

    @cached_property
    def node(self) -> "Ranks":
        """The ranks on this machine. The first use makes a group, so all ranks must reach it together."""
        per_node = min(self._node_size, self.size)
        if per_node == 1:
            return Ranks()
        everyone = list(range(self.size))
        # The last node has fewer ranks if sampler processes take its other GPUs.
        nodes = [everyone[first : first + per_node] for first in range(0, self.size, per_node)]
        group, _ = dist.new_subgroups_by_enumeration(nodes, backend="gloo")
        return Ranks(self.rank % per_node, len(nodes[self.rank // per_node]), ref(group))

    @cached_property
    def background(self) -> "Ranks":
        """The same ranks in another group, for a second thread. All must reach its first use together."""
        if self.size == 1:
            return self
        return Ranks(self.rank, self.size, ref(dist.new_group(backend="gloo")))

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """Return this rank's slice of a list that every rank holds."""
        start = len(items) * self.rank // self.size
        end = len(items) * (self.rank + 1) // self.size
        return items[start:end]

    def gather(self, items: Sequence[T]) -> list[T]:
        """Return the items of all ranks, in the order of the ranks, on every rank."""
        if self.size == 1:
            return list(items)
        parts: list[Any] = [None] * self.size
        dist.all_gather_object(parts, items, self._cpu_group())
        return [item for part in parts for item in part]

    def broadcast(self, value: T | None) -> T:
        """Return the main process's value on every rank."""
        values: list[Any] = [value]
        if self.size > 1:
            dist.broadcast_object_list(values, group=self._cpu_group(), group_src=0)
        return values[0]

    def overwrite(self, tensor: torch.Tensor) -> None:
        """Copy the main process's tensor into that of every other rank, from device to device."""
        if self.size > 1:
            dist.broadcast(tensor, src=0)

    def wait(self) -> None:
        """Wait until every rank has got here."""
        self.gather([])

    def leave(self) -> None:
        """Close the process group, after `wait`. Left open, its threads may abort the exiting interpreter."""
        if self._cpu_group is not None and dist.is_initialized():
            dist.destroy_process_group()
