"""Episodes on disk: safetensors shards, in which their arrays are laid end to end."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from freshper.io import Schedule, at_once
from freshper.trajectory import ARRAYS, Stop, Trajectory, Usage

_EPISODES_PER_SHARD = 1000
_PLAIN = ("score", "success", "stop", "measures", "group", "problem", "id", "version", "birth")

Snapshot = tuple[dict[str, Any], dict[str, np.ndarray], tuple[bytes, ...]]


def save_episodes(episodes: Sequence[Trajectory], folder: Path, schedule: Schedule = at_once) -> None:
    for start in range(0, len(episodes), _EPISODES_PER_SHARD):
        shard = list(map(_snapshot, episodes[start : start + _EPISODES_PER_SHARD]))
        schedule(folder / f"episodes-{start:09}.safetensors", partial(_write, shard))


def load_episodes(folder: Path) -> list[Trajectory]:
    return [
        one for shard in sorted(folder.glob("episodes-*.safetensors")) for one in _unpacked(load_file(shard))
    ]


def _snapshot(episode: Trajectory) -> Snapshot:
    """Its usage goes on changing while the shard is written. The rest is frozen."""
    arrays = episode.arrays
    plain = {name: getattr(episode, name) for name in _PLAIN}
    counts = {"replays": episode.usage.replays, "images": len(episode.images), "arrays": list(arrays)}
    return plain | counts, arrays, episode.images


def _write(shard: Sequence[Snapshot], path: Path) -> None:
    columns: dict[str, list[np.ndarray]] = {}
    for _, arrays, images in shard:
        for name, values in [*arrays.items(), *(("images", np.frombuffer(png, np.uint8)) for png in images)]:
            columns.setdefault(name, []).append(values)
    text = json.dumps([plain for plain, _, _ in shard], default=np.generic.item)
    packed = {"json": np.frombuffer(text.encode(), np.uint8)}
    for name, parts in columns.items():
        packed |= {name: np.concatenate(parts), f"{name}.ends": np.cumsum(list(map(len, parts)))}
    save_file(packed, path)


def _unpacked(packed: dict[str, np.ndarray]) -> Iterator[Trajectory]:
    columns = {
        name: iter(np.split(packed[name], packed[f"{name}.ends"][:-1]))
        for name in packed
        if f"{name}.ends" in packed
    }
    for plain in json.loads(packed["json"].tobytes()):
        # Before format 3, every episode of a shard had the same arrays.
        names = plain.pop("arrays", columns.keys() & {*ARRAYS, "birth_logprobs"})
        arrays = {name: next(columns[name]) for name in names}
        plain["images"] = tuple(next(columns["images"]).tobytes() for _ in range(plain["images"]))
        plain["stop"] = Stop(plain["stop"])
        plain["usage"] = Usage(arrays.pop("birth_logprobs", None), plain.pop("replays", 0))
        yield Trajectory(**plain | arrays)
