"""A copy of the learner's weights, kept in host memory while training goes on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from safetensors.torch import save_file
from torch import Tensor

from freshper.devices import host_buffer
from freshper.learner.learner import Learner
from freshper.rollout.sampler import Weights


class Slot(NamedTuple):
    """Where one parameter lies in the flat tensor."""

    start: int
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Snapshot:
    version: int  # how many updates the weights have had
    slots: dict[str, Slot]  # the names of a tied parameter share one
    values: Tensor  # flat, so that they travel in one piece; empty on all but the main process

    @classmethod
    def of(cls, learner: Learner, version: int, weights: Weights) -> Self:
        """Copy weights that fit the learner's policy. Every rank must call this."""
        policy = learner.engine.policy
        slot_by_id, size = {}, 0
        for parameter in policy.parameters_by_name(remove_duplicate=True).values():
            shape = tuple(getattr(parameter, "ds_shape", parameter.shape))  # ZeRO-3 empties the parameter
            slot_by_id[id(parameter)] = Slot(size, shape)
            size += math.prod(shape)
        parameters = policy.parameters_by_name()
        slots = {name: slot_by_id[id(parameter)] for name, parameter in parameters.items()}
        dtype = next(iter(parameters.values())).dtype

        is_main_process = learner.ranks.is_main_process
        snapshot = cls(version, slots, host_buffer(size if is_main_process else 0, dtype))
        for name, weight in weights:  # all ranks iterate, since that gathers the shards
            if is_main_process:
                snapshot._view(slots[name]).copy_(weight)
        return snapshot

    def save(self, path: Path) -> None:
        one_name_each = {slot: name for name, slot in self.slots.items()}
        save_file({name: self._view(slot) for slot, name in one_name_each.items()}, path)

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, self._view(slot)) for name, slot in self.slots.items())

    def _view(self, slot: Slot) -> Tensor:
        return self.values[slot.start : slot.start + math.prod(slot.shape)].view(slot.shape)
