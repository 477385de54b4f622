"""A store of episodes on disk: safetensors shards, laid end to end."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from freshper.reuse.entries import Entry
from freshper.reuse.stores import Store
from freshper.trajectory import ARRAYS, Stop, Trajectory

_EPISODES_PER_SHARD = 1000
_PLAIN = ("score", "success", "stop", "measures", "group")


def save_buffer(store: Store, folder: Path) -> list[Path]:
    entries, arrays, settings = store.state()
    arrays["entries"] = np.array([(entry.id, entry.birth, entry.uses) for entry in entries], np.int64)
    written = [folder / "buffer.safetensors"]
    save_file({name: np.ascontiguousarray(a) for name, a in arrays.items()} | _json(settings), written[0])
    for start in range(0, len(entries), _EPISODES_PER_SHARD):
        written.append(folder / f"episodes-{start:09}.safetensors")
        shard = entries[start : start + _EPISODES_PER_SHARD]
        save_file(_packed([entry.episode for entry in shard]), written[-1])
    return written


def load_buffer(store: Store, folder: Path) -> None:
    shards = sorted(folder.glob("episodes-*.safetensors"))
    episodes = [episode for shard in shards for episode in _unpacked(load_file(shard))]
    arrays = load_file(folder / "buffer.safetensors")
    settings = json.loads(arrays.pop("json").tobytes())
    if "entries" not in arrays:  # format 1 counted no uses, and kept only the sampler's log-probs
        ids = np.arange(-len(episodes), 0) + settings["next_id"]
        arrays["entries"] = np.stack([ids, arrays["births"], 0 * ids], axis=1)
        episodes = [replace(episode, birth_logprobs=episode.logprobs) for episode in episodes]
    facts = zip(episodes, arrays.pop("entries").tolist(), strict=True)
    store.restore([Entry(episode, *numbers) for episode, numbers in facts], arrays, settings)


def _packed(episodes: Sequence[Trajectory]) -> dict[str, np.ndarray]:
    columns = {name: [getattr(episode, name) for episode in episodes] for name in ARRAYS}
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
        for name in (*ARRAYS, "images")
        if name in packed
    }
    for plain in json.loads(packed["json"].tobytes()):
        plain["images"] = tuple(next(columns["images"]).tobytes() for _ in range(plain["images"]))
        plain["stop"] = Stop(plain["stop"])
        yield Trajectory(**plain | {name: next(columns[name]) for name in ARRAYS if name in columns})


def _json(value: object) -> dict[str, np.ndarray]:
    return {"json": np.frombuffer(json.dumps(value).encode(), np.uint8)}
