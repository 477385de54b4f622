"""The weights of one moment, kept in host memory while training goes on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from safetensors.torch import load_file, save_file
from torch import Tensor

from freshper.learner.learner import Learner
from freshper.rollout.sampler import Weights
from freshper.transfers import host_buffer


class Slot(NamedTuple):
    start: int
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Snapshot:
    version: int
    slots: dict[str, Slot]  # the names of a tied parameter share one
    values: Tensor
    """End to end, so that they travel in one piece. Only the main process has them."""

    @classmethod
    def take(cls, learner: Learner, version: int) -> Self:
        """Every rank must call this."""
        return cls._filled(learner, version, learner.weights())

    @classmethod
    def load(cls, learner: Learner, version: int, path: Path) -> Self:
        return cls._filled(learner, version, load_file(path).items() if learner.ranks.is_main_process else ())

    def save(self, path: Path) -> None:
        one_name_each = {slot: name for name, slot in self.slots.items()}
        save_file({name: self._view(slot) for slot, name in one_name_each.items()}, path)

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, self._view(slot)) for name, slot in self.slots.items())

    def _view(self, slot: Slot) -> Tensor:
        return self.values[slot.start : slot.start + math.prod(slot.shape)].view(slot.shape)

    @classmethod
    def _filled(cls, learner: Learner, version: int, weights: Weights) -> Self:
        named = dict(learner.engine.policy.network.named_parameters(remove_duplicate=False))
        own, size, holds = dict[int, Slot](), 0, learner.ranks.is_main_process
        for key, parameter in {id(one): one for one in named.values()}.items():
            own[key] = Slot(size, tuple(getattr(parameter, "ds_shape", parameter.shape)))  # ZeRO-3 empties it
            size += math.prod(own[key].shape)
        values = host_buffer(size if holds else 0, learner.engine.policy.network.dtype)
        snapshot = cls(version, {name: own[id(one)] for name, one in named.items()}, values)
        for name, weight in weights:
            if holds:
                snapshot._view(snapshot.slots[name]).copy_(weight)
        return snapshot
