"""A store of episodes on disk: safetensors shards, laid end to end."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from freshper.files import Schedule, at_once
from freshper.reuse.entries import Entry
from freshper.reuse.stores import Store
from freshper.trajectory import ARRAYS, Floats, Stop, Trajectory

_EPISODES_PER_SHARD = 1000
_PLAIN = ("score", "success", "stop", "measures", "group")


def save_buffer(store: Store, folder: Path, schedule: Schedule = at_once) -> None:
    """What is scheduled does not change with the store: the arrays are copied, and episodes are frozen."""
    entries, arrays, settings = store.state()
    arrays["entries"] = np.array([(entry.id, entry.birth, entry.uses) for entry in entries], np.int64)
    copies = {name: np.array(values, order="C", ndmin=1) for name, values in arrays.items()}
    schedule(folder / "buffer.safetensors", partial(save_file, copies | _json(settings)))
    for start in range(0, len(entries), _EPISODES_PER_SHARD):
        shard = entries[start : start + _EPISODES_PER_SHARD]
        schedule(folder / f"episodes-{start:09}.safetensors", partial(_save_episodes, shard))


def _save_episodes(entries: Sequence[Entry], path: Path) -> None:
    save_file(_packed(entries), path)


def load_buffer(store: Store, folder: Path) -> None:
    shards = sorted(folder.glob("episodes-*.safetensors"))
    episodes = [pair for shard in shards for pair in _unpacked(load_file(shard))]
    arrays = load_file(folder / "buffer.safetensors")
    settings = json.loads(arrays.pop("json").tobytes())
    if "entries" not in arrays:  # format 1, which counted no uses
        ids = np.arange(-len(episodes), 0) + settings["next_id"]
        arrays["entries"] = np.stack([ids, arrays["births"], 0 * ids], axis=1)
    facts = zip(episodes, arrays.pop("entries").tolist(), strict=True)
    store.restore([Entry(*pair, *numbers) for pair, numbers in facts], arrays, settings)


def _packed(entries: Sequence[Entry]) -> dict[str, np.ndarray]:
    episodes, arrays = [entry.episode for entry in entries], [entry.arrays for entry in entries]
    columns = {name: [own[name] for own in arrays] for name in arrays[0]}
    columns["images"] = [np.frombuffer(png, np.uint8) for episode in episodes for png in episode.images]
    packed = _json(
        [{name: getattr(e, name) for name in _PLAIN} | {"images": len(e.images)} for e in episodes]
    )
    for name, parts in columns.items():
        if parts:
            packed |= {name: np.concatenate(parts), f"{name}.ends": np.cumsum(list(map(len, parts)))}
    return packed


def _unpacked(packed: dict[str, np.ndarray]) -> Iterator[tuple[Trajectory, Floats]]:
    columns = {
        name: iter(np.split(packed[name], packed[f"{name}.ends"][:-1]))
        for name in packed
        if f"{name}.ends" in packed
    }
    for plain in json.loads(packed["json"].tobytes()):
        plain["images"] = tuple(next(columns["images"]).tobytes() for _ in range(plain["images"]))
        plain["stop"] = Stop(plain["stop"])
        episode = Trajectory(**plain | {name: next(columns[name]) for name in ARRAYS if name in columns})
        # Format 1 kept only the sampler's.
        yield episode, next(columns["birth_logprobs"]) if "birth_logprobs" in columns else episode.logprobs


def _json(value: object) -> dict[str, np.ndarray]:
    return {"json": np.frombuffer(json.dumps(value).encode(), np.uint8)}
