"""Whatever a method, estimator or loss keeps in its attributes, as JSON, arrays and episodes.

Unlike a pickle, loading runs no code that the checkpoint names: classes are only looked up among the
modules that the run has imported anyway.
"""

import json
import random
import sys
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from enum import Enum
from functools import partial, reduce
from inspect import isroutine
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file, save_file

from freshper.errors import UserError
from freshper.io import Schedule, at_once
from freshper.plugins import Part
from freshper.replay import ReplayBuffer
from freshper.training.episode_files import load_episodes, save_episodes
from freshper.trajectory import Trajectory

TREE, _ARRAYS = "parts.json", "parts.safetensors"
_WIRING = {"run", "keys", "estimator"}  # a part is given these anew


def save_parts(parts: Mapping[str, Part], folder: Path, schedule: Schedule = at_once) -> None:
    """What is scheduled is a copy, so training may go on."""
    writer = _Writer()
    tree = json.dumps({name: writer.node(part, type(part).__name__) for name, part in parts.items()})
    schedule(folder / TREE, lambda path: path.write_text(tree))
    schedule(folder / _ARRAYS, partial(save_file, writer.arrays))
    save_episodes(list(writer.episodes), folder, schedule)


def check_saveable(parts: Mapping[str, Part]) -> None:
    for part in parts.values():
        _Writer().node(part, type(part).__name__)


def load_parts(parts: Mapping[str, Part], folder: Path) -> None:
    """The parts must have been set up. What cannot be saved, such as a function, is kept from then."""
    reader = _Reader(load_file(folder / _ARRAYS), load_episodes(folder))
    for name, node in json.loads((folder / TREE).read_text()).items():
        reader.value(node, parts[name])


class _Writer:
    """A value becomes itself if JSON has it, and otherwise [kind, number, content]."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.episodes: dict[Trajectory, int] = {}
        self._seen: dict[int, tuple[int, object]] = {}  # holding the object keeps its id from reuse

    def node(self, value: Any, place: str) -> Any:
        if type(value) in (type(None), bool, int, float, str):
            return value
        if isinstance(value, Trajectory):
            return ["episode", self.episodes.setdefault(value, len(self.episodes)), None]
        if id(value) in self._seen:
            return ["same", self._seen[id(value)][0], None]
        number = len(self._seen)
        self._seen[id(value)] = number, value
        kind, content = self._content(value, place)
        return [kind, number, content]

    def _content(self, value: Any, place: str) -> tuple[str, Any]:
        inner, kind = partial(self.node, place=place), type(value)
        named = f"{kind.__module__}:{kind.__qualname__}"
        match value:
            case Enum():
                return "enum", [named, value.name]
            case np.ndarray() | np.generic() if value.dtype.kind in "biuf":
                self.arrays[name := str(len(self.arrays))] = np.array(value, order="C", ndmin=1)
                return "array", [name, value.shape if isinstance(value, np.ndarray) else None]
            case torch.Tensor() if value.dtype != torch.bfloat16:
                return "tensor", inner(value.detach().cpu().numpy())
            case bytes():
                return "bytes", value.hex()
            case np.random.Generator():
                return "generator", inner(value.bit_generator.state)
            case random.Random():
                return "random", inner(value.getstate())
            case ReplayBuffer():
                return "buffer", inner(value.state())
            case dict():
                factory = getattr(getattr(value, "default_factory", None), "__name__", None)
                return "dict", [named, factory, [[inner(key), inner(item)] for key, item in value.items()]]
            case list() | tuple() | set() | frozenset() | deque():
                return "items", [named, getattr(value, "maxlen", None), list(map(inner, value))]
            case _ if isroutine(value) or isinstance(value, type | partial):
                return "code", place
            case _ if (fields := _fields(value)) is not None:
                return "object", [
                    named,
                    {name: self.node(item, f"{place}.{name}") for name, item in fields.items()},
                ]
        raise UserError(
            f"{place} holds a {kind.__name__}, which a checkpoint cannot. Keep the state in numbers, "
            "text, arrays, episodes, buffers, random generators, and containers or plain objects of those."
        )


def _fields(value: Any) -> dict[str, Any] | None:
    """None for an object with state outside its attributes, such as an open file."""
    if is_dataclass(value) and not hasattr(value, "__dict__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if not hasattr(value, "__dict__") or type(value).__new__ is not object.__new__:
        return None
    return {
        name: item for name, item in vars(value).items() if not (isinstance(value, Part) and name in _WIRING)
    }


class _Reader:
    def __init__(self, arrays: dict[str, np.ndarray], episodes: list[Trajectory]) -> None:
        usages = {episode.id: episode.usage for episode in episodes}  # copies of an episode share one
        self._episodes = [
            one if one.usage is usages[one.id] else replace(one, usage=usages[one.id]) for one in episodes
        ]
        self._arrays, self._made = arrays, dict[int, Any]()

    def value(self, node: Any, fresh: Any = None) -> Any:
        """`fresh` is what stands in this place in a part that has only been set up."""
        if not isinstance(node, list):
            return node
        kind, number, content = node
        if kind == "episode":
            return self._episodes[number]
        if kind != "same":
            self._made[number] = self._make(kind, number, content, fresh)
        return self._made[number]

    def _make(self, kind: str, number: int, content: Any, fresh: Any) -> Any:
        match kind, content:
            case "enum", [named, name]:
                return _class(named, fresh, Enum)[name]
            case "array", [name, shape]:
                return self._arrays[name][0] if shape is None else self._arrays[name].reshape(shape)
            case "tensor", _:
                return torch.from_numpy(self.value(content))
            case "bytes", _:
                return bytes.fromhex(content)
            case "generator", _:
                state = self.value(content)
                bits = _class(f"numpy.random:{state['bit_generator']}", None, np.random.BitGenerator)()
                bits.state = state
                return np.random.Generator(bits)
            case "random", _:
                (generator := random.Random()).setstate(self.value(content))
                return generator
            case "buffer", _:
                items, arrays, meta = self.value(content)
                buffer = (
                    fresh
                    if isinstance(fresh, ReplayBuffer)
                    else ReplayBuffer(meta["capacity"], epsilon=meta["epsilon"])
                )
                buffer.restore(items, arrays, meta)
                return buffer
            case "dict", [named, factory, pairs]:
                made = self._made[number] = _class(named, fresh, dict)()
                if isinstance(made, defaultdict):
                    made.default_factory = getattr(fresh, "default_factory", None) or _FACTORIES.get(factory)
                for key, item in ((self.value(key), item) for key, item in pairs):
                    made[key] = self.value(item, _entry(fresh, key))
                return made
            case "items", [named, maxlen, nodes]:
                olds = list(fresh) if isinstance(fresh, list | tuple) and len(fresh) == len(nodes) else []
                items = list(map(self.value, nodes, olds or [None] * len(nodes)))
                container = _class(named, fresh, list, tuple, set, frozenset, deque)
                if issubclass(container, deque):
                    return container(items, maxlen)
                return container(*items) if hasattr(container, "_fields") else container(items)
            case "object", [named, fields]:
                own = _class(named, fresh, object)
                made = self._made[number] = (
                    fresh if type(fresh) is own and isinstance(fresh, Part) else object.__new__(own)
                )
                for name, item in fields.items():
                    object.__setattr__(made, name, self.value(item, getattr(fresh, name, None)))
                return made
        if not callable(fresh):
            raise UserError(f"{content} holds a function, which a checkpoint cannot. Create it in `setup`.")
        return fresh


_FACTORIES = {kind.__name__: kind for kind in (int, float, list, set, dict, deque)}


def _entry(fresh: Any, key: Any) -> Any:
    if isinstance(fresh, defaultdict) and fresh.default_factory and key not in fresh:
        return fresh.default_factory()
    return fresh.get(key) if isinstance(fresh, dict) else None


def _class(named: str, fresh: Any, *bases: type) -> Any:
    module, _, name = named.partition(":")
    if type(fresh).__qualname__ == name:
        return type(fresh)
    found = reduce(lambda home, part: getattr(home, part, None), name.split("."), sys.modules.get(module))
    if not (isinstance(found, type) and issubclass(found, bases)):
        raise UserError(
            f"the checkpoint holds a {named}, which this run has not imported. Define it at a module's top."
        )
    return found
