"""A copy of the learner's weights, kept in host memory while training goes on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from safetensors.torch import load_file, save_file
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
    def take(cls, learner: Learner, version: int) -> Self:
        """Copy the learner's present weights. Every rank must call this."""
        return cls._from_weights(learner, version, learner.weights())

    @classmethod
    def load(cls, learner: Learner, version: int, path: Path) -> Self:
        weights = load_file(path).items() if learner.ranks.is_main_process else ()
        return cls._from_weights(learner, version, weights)

    def save(self, path: Path) -> None:
        one_name_each = {slot: name for name, slot in self.slots.items()}
        save_file({name: self._view(slot) for slot, name in one_name_each.items()}, path)

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, self._view(slot)) for name, slot in self.slots.items())

    def _view(self, slot: Slot) -> Tensor:
        return self.values[slot.start : slot.start + math.prod(slot.shape)].view(slot.shape)

    @classmethod
    def _from_weights(cls, learner: Learner, version: int, weights: Weights) -> Self:
        network = learner.engine.policy.network
        slot_by_id, size = {}, 0
        for parameter in network.parameters():
            shape = tuple(getattr(parameter, "ds_shape", parameter.shape))  # ZeRO-3 empties the parameter
            slot_by_id[id(parameter)] = Slot(size, shape)
            size += math.prod(shape)
        named = network.named_parameters(remove_duplicate=False)
        slots = {name: slot_by_id[id(parameter)] for name, parameter in named}

        is_main_process = learner.ranks.is_main_process
        snapshot = cls(version, slots, host_buffer(size if is_main_process else 0, network.dtype))
        for name, weight in weights:  # all ranks iterate, since that gathers the shards
            if is_main_process:
                snapshot._view(slots[name]).copy_(weight)
        return snapshot
