"""A replay buffer on disk: safetensors shards of episodes, laid end to end."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from freshper.replay import ReplayBuffer
from freshper.trajectory import Stop, Trajectory

_EPISODES_PER_SHARD = 1000
_ARRAYS = ("tokens", "is_action", "logprobs", "rewards", "reference_logprobs", "returns", "advantages")
_PLAIN = ("score", "success", "stop", "measures", "group")


def save_buffer(buffer: ReplayBuffer[Trajectory], folder: Path) -> list[Path]:
    episodes, arrays, settings = buffer.state()
    written = [folder / "buffer.safetensors"]
    save_file({name: np.ascontiguousarray(a) for name, a in arrays.items()} | _json(settings), written[0])
    for start in range(0, len(episodes), _EPISODES_PER_SHARD):
        written.append(folder / f"episodes-{start:09}.safetensors")
        save_file(_packed(episodes[start : start + _EPISODES_PER_SHARD]), written[-1])
    return written


def load_buffer(buffer: ReplayBuffer[Trajectory], folder: Path) -> None:
    shards = sorted(folder.glob("episodes-*.safetensors"))
    episodes = [episode for shard in shards for episode in _unpacked(load_file(shard))]
    arrays = load_file(folder / "buffer.safetensors")
    settings = json.loads(arrays.pop("json").tobytes())
    buffer.restore(episodes, arrays, settings)


def _packed(episodes: Sequence[Trajectory]) -> dict[str, np.ndarray]:
    columns = {name: [getattr(episode, name) for episode in episodes] for name in _ARRAYS}
    columns["images"] = [np.frombuffer(png, np.uint8) for episode in episodes for png in episode.images]
    packed = _json(
        [{name: getattr(e, name) for name in _PLAIN} | {"images": len(e.images)} for e in episodes]
    )
    for name, parts in columns.items():
        if parts and parts[0] is not None:
            packed |= {name: np.concatenate(parts), f"{name}.ends": np.cumsum(list(map(len, parts)))}
    return packed


def _unpacked(packed: dict[str, np.ndarray]) -> Iterator[Trajectory]:
    columns = {
        name: iter(np.split(packed[name], packed[f"{name}.ends"][:-1]))
        for name in (*_ARRAYS, "images")
        if name in packed
    }
    for plain in json.loads(packed["json"].tobytes()):
        plain["images"] = tuple(next(columns["images"]).tobytes() for _ in range(plain["images"]))
        plain["stop"] = Stop(plain["stop"])
        yield Trajectory(**plain | {name: next(columns[name]) for name in _ARRAYS if name in columns})


def _json(value: object) -> dict[str, np.ndarray]:
    return {"json": np.frombuffer(json.dumps(value).encode(), np.uint8)}
