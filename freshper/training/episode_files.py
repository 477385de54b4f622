"""Stores episodes in safetensors shards: each kind of array laid end to end, and the other fields as JSON."""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from freshper.io import Schedule, at_once
from freshper.runs.migrations import upgrade_episode
from freshper.trajectory import Stop, Trajectory, Usage

_EPISODES_PER_SHARD = 1000
_JSON_FIELDS = ("score", "success", "stop", "measures", "group", "problem", "id", "version", "birth")


def save_episodes(episodes: Sequence[Trajectory], folder: Path, schedule: Schedule = at_once) -> None:
    """Schedule the shards. They hold each episode's `usage` as it is now, so training may go on."""
    for start in range(0, len(episodes), _EPISODES_PER_SHARD):
        records, columns = [], defaultdict(list)
        for episode in episodes[start : start + _EPISODES_PER_SHARD]:
            arrays = episode.arrays
            record = {name: getattr(episode, name) for name in _JSON_FIELDS}
            record.update(replays=episode.usage.replays, images=len(episode.images), arrays=list(arrays))
            records.append(record)
            for name, array in arrays.items():
                columns[name].append(array)
            for png in episode.images:
                columns["images"].append(np.frombuffer(png, np.uint8))
        schedule(folder / f"episodes-{start:09}.safetensors", partial(_write_shard, records, columns))


def _write_shard(records: list[dict[str, Any]], columns: dict[str, list[np.ndarray]], path: Path) -> None:
    text = json.dumps(records, default=np.generic.item)
    tensors = {"json": np.frombuffer(text.encode(), np.uint8)}
    for name, arrays in columns.items():
        tensors[name] = np.concatenate(arrays)
        tensors[f"{name}.ends"] = np.cumsum([len(array) for array in arrays])
    save_file(tensors, path)


def load_episodes(folder: Path) -> list[Trajectory]:
    episodes = []
    for shard in sorted(folder.glob("episodes-*.safetensors")):
        tensors = load_file(shard)
        names = [name for name in tensors if f"{name}.ends" in tensors]
        columns = {name: iter(np.split(tensors[name], tensors[f"{name}.ends"][:-1])) for name in names}
        for record in json.loads(tensors["json"].tobytes()):
            fields = upgrade_episode(record, names)
            for name in fields.pop("arrays"):
                fields[name] = next(columns[name])
            fields["images"] = tuple(next(columns["images"]).tobytes() for _ in range(fields["images"]))
            fields["stop"] = Stop(fields["stop"])
            fields["usage"] = Usage(fields.pop("birth_logprobs", None), fields.pop("replays"))
            episodes.append(Trajectory(**fields))
    return episodes
