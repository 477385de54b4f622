"""Saves whatever a method, estimator or loss keeps in its attributes, as JSON, arrays and episodes.

A value is stored as itself if JSON has it, and otherwise as a node [kind, number, content]. A later mention
of the same object refers to that number. Unlike a pickle, loading runs no code that the checkpoint names:
classes are only looked up among the modules that the run has imported anyway.
"""

import json
import random
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass, replace
from enum import Enum
from functools import partial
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
from freshper.training.episode_files import save_episodes
from freshper.trajectory import Trajectory

PARTS_FILE = "parts.json"
_ARRAYS_FILE = "parts.safetensors"
_NOT_SAVED = {"run", "keys", "estimator"}  # a part is given these anew
_FACTORIES = {kind.__name__: kind for kind in (int, float, list, set, dict, deque)}  # of a defaultdict


def save_parts(parts: Mapping[str, Part], folder: Path, schedule: Schedule = at_once) -> None:
    """Schedule the files of the parts' state. They hold a copy, so training may go on."""
    encoder = _Encoder()
    text = json.dumps({name: encoder.encode(part, type(part).__name__) for name, part in parts.items()})
    schedule(folder / PARTS_FILE, lambda path: path.write_text(text))
    schedule(folder / _ARRAYS_FILE, partial(save_file, encoder.arrays))
    save_episodes(list(encoder.episodes), folder, schedule)


def load_parts(parts: Mapping[str, Part], folder: Path, episodes: list[Trajectory]) -> None:
    """Restore parts that have been set up, given the folder's episodes. Functions are kept from the setup."""
    decoder = _Decoder(load_file(folder / _ARRAYS_FILE), episodes)
    for name, node in json.loads((folder / PARTS_FILE).read_text()).items():
        decoder.decode(node, parts[name])


def check_saveable(parts: Mapping[str, Part]) -> None:
    """Raise a UserError if a part holds something that a checkpoint cannot."""
    for part in parts.values():
        _Encoder().encode(part, type(part).__name__)


def class_attributes(parts: Iterable[Part]) -> dict[str, str]:
    """Return each number and each container's length on the parts' classes, which no checkpoint holds."""
    found = {}
    for owner in {owner for part in parts for owner in type(part).__mro__}:
        for name, value in vars(owner).items():
            if not name.startswith("__") and isinstance(value, int | float | list | dict | set | deque):
                size = value if isinstance(value, int | float) else len(value)
                found[f"{owner.__name__}.{name}"] = repr(size)  # as text, since NaN equals nothing
    return found


class _Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.episodes: dict[Trajectory, int] = {}
        self._seen: dict[int, tuple[int, object]] = {}  # holding the object keeps its id from reuse

    def encode(self, value: Any, place: str) -> Any:
        """Return the value's node. `place` names it in an error."""
        if type(value) in (type(None), bool, int, float, str):
            return value
        if isinstance(value, Trajectory):
            return ["episode", self.episodes.setdefault(value, len(self.episodes)), None]
        if id(value) in self._seen:
            return ["same", self._seen[id(value)][0], None]
        number = len(self._seen)
        self._seen[id(value)] = number, value
        kind, content = self._encode_content(value, place)
        return [kind, number, content]

    def _encode_content(self, value: Any, place: str) -> tuple[str, Any]:
        encode = partial(self.encode, place=place)
        class_path = f"{type(value).__module__}:{type(value).__qualname__}"
        match value:
            case Enum():
                return "enum", [class_path, value.name]
            case np.ndarray() | np.generic() if value.dtype.kind in "biuf":
                name = str(len(self.arrays))
                self.arrays[name] = np.array(value, order="C", ndmin=1)
                return "array", [name, value.shape if isinstance(value, np.ndarray) else None]
            case torch.Tensor() if value.dtype != torch.bfloat16:
                return "tensor", encode(value.detach().cpu().numpy())
            case bytes():
                return "bytes", value.hex()
            case np.random.Generator():
                return "generator", encode(value.bit_generator.state)
            case random.Random():
                return "random", encode(value.getstate())
            case ReplayBuffer():
                return "buffer", encode(value.state())
            case dict():
                factory = getattr(getattr(value, "default_factory", None), "__name__", None)
                pairs = [[encode(key), encode(item)] for key, item in value.items()]
                return "dict", [class_path, factory, pairs]
            case list() | tuple() | set() | frozenset() | deque():
                return "items", [class_path, getattr(value, "maxlen", None), [encode(item) for item in value]]
        if isroutine(value) or isinstance(value, type | partial):
            return "code", place
        attributes = _attributes(value)
        if attributes is None:
            raise UserError(
                f"{place} holds a {type(value).__name__}, which a checkpoint cannot. Keep the state in "
                "numbers, text, arrays, episodes, buffers, random generators, and containers or plain "
                "objects of those."
            )
        nodes = {name: self.encode(item, f"{place}.{name}") for name, item in attributes.items()}
        return "object", [class_path, nodes]


def _attributes(value: Any) -> dict[str, Any] | None:
    """Return the attributes to save, or None for an object that has other state too, such as an open file."""
    if is_dataclass(value) and not hasattr(value, "__dict__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if not hasattr(value, "__dict__") or type(value).__new__ is not object.__new__:
        return None
    if isinstance(value, Part):
        return {name: item for name, item in vars(value).items() if name not in _NOT_SAVED}
    return vars(value)


class _Decoder:
    def __init__(self, arrays: dict[str, np.ndarray], episodes: list[Trajectory]) -> None:
        self._arrays = arrays
        self._decoded: dict[int, Any] = {}
        usages = {episode.id: episode.usage for episode in episodes}  # the copies of an episode share one
        self._episodes = [
            episode if episode.usage is usages[episode.id] else replace(episode, usage=usages[episode.id])
            for episode in episodes
        ]

    def decode(self, node: Any, initial: Any = None) -> Any:
        """Return the node's value. `initial` is what `setup` put in its place, and supplies any functions."""
        if not isinstance(node, list):
            return node
        kind, number, content = node
        if kind == "episode":
            return self._episodes[number]
        if kind != "same":
            self._decoded[number] = self._decode_content(kind, number, content, initial)
        return self._decoded[number]

    def _decode_content(self, kind: str, number: int, content: Any, initial: Any) -> Any:
        match kind, content:
            case "enum", [class_path, name]:
                return _find_class(class_path, initial, Enum)[name]
            case "array", [name, shape]:
                return self._arrays[name][0] if shape is None else self._arrays[name].reshape(shape)
            case "tensor", _:
                return torch.from_numpy(self.decode(content))
            case "bytes", _:
                return bytes.fromhex(content)
            case "generator", _:
                state = self.decode(content)
                bits = _find_class(f"numpy.random:{state['bit_generator']}", None, np.random.BitGenerator)()
                bits.state = state
                return np.random.Generator(bits)
            case "random", _:
                generator = random.Random()
                generator.setstate(self.decode(content))
                return generator
            case "buffer", _:
                items, arrays, meta = self.decode(content)
                buffer = initial
                if not isinstance(buffer, ReplayBuffer):
                    buffer = ReplayBuffer(meta["capacity"], epsilon=meta["epsilon"])
                buffer.restore(items, arrays, meta)
                return buffer
            case "dict", [class_path, factory, pairs]:
                result = _find_class(class_path, initial, dict)()
                self._decoded[number] = result  # its items may refer back to it
                if isinstance(result, defaultdict):
                    set_up_factory = getattr(initial, "default_factory", None)
                    result.default_factory = set_up_factory or _FACTORIES.get(factory)
                for key_node, item_node in pairs:
                    key = self.decode(key_node)
                    result[key] = self.decode(item_node, _initial_item(initial, key))
                return result
            case "items", [class_path, maxlen, nodes]:
                if isinstance(initial, list | tuple) and len(initial) == len(nodes):
                    items = list(map(self.decode, nodes, initial))
                else:
                    items = list(map(self.decode, nodes))
                container = _find_class(class_path, initial, list, tuple, set, frozenset, deque)
                if issubclass(container, deque):
                    return container(items, maxlen)
                is_named_tuple = hasattr(container, "_fields")
                return container(*items) if is_named_tuple else container(items)
            case "object", [class_path, nodes]:
                found = _find_class(class_path, initial, object)
                is_set_up_part = type(initial) is found and isinstance(initial, Part)
                result = initial if is_set_up_part else object.__new__(found)
                self._decoded[number] = result  # its attributes may refer back to it
                for name, node in nodes.items():
                    object.__setattr__(result, name, self.decode(node, getattr(initial, name, None)))
                return result
        # The remaining kind is "code".
        if not callable(initial):
            raise UserError(f"{content} holds a function, which a checkpoint cannot. Create it in `setup`.")
        return initial


def _initial_item(initial: Any, key: Any) -> Any:
    if isinstance(initial, defaultdict) and initial.default_factory and key not in initial:
        return initial.default_factory()
    return initial.get(key) if isinstance(initial, dict) else None


def _find_class(class_path: str, initial: Any, *bases: type) -> Any:
    """Return the class of that path without importing anything. It must extend one of `bases`."""
    module, _, qualified_name = class_path.partition(":")
    if type(initial).__qualname__ == qualified_name:  # which also serves for a class defined in a function
        return type(initial)
    found: Any = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    if not (isinstance(found, type) and issubclass(found, bases)):
        raise UserError(f"the checkpoint's {class_path} is not imported. Define it at a module's top.")
    return found
