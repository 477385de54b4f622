"""Reads the state of a method from a checkpoint of format 1 or 2, which knew only the built-in ones."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from freshper.config.spec import RunSpec
from freshper.replay import FifoBuffer
from freshper.training.episode_files import load_episodes
from freshper.trajectory import Usage


def load_method(method: Any, spec: RunSpec, folder: Path, progress: dict[str, Any]) -> None:
    if spec.method == "freshper_auto":
        vars(method).update(progress["drift"])
    if not (folder / "buffer.safetensors").exists():  # the method stored nothing
        return
    episodes, arrays = load_episodes(folder), load_file(folder / "buffer.safetensors")
    settings = json.loads(arrays.pop("json").tobytes())
    if "entries" not in arrays:  # format 1, which counted no uses
        ids = np.arange(-len(episodes), 0) + settings["next_id"]
        arrays["entries"] = np.stack([ids, arrays["births"], 0 * ids], axis=1)
    restored = [
        replace(
            episode,
            id=number,
            birth=birth,
            version=progress["metrics"][number // spec.batch_size]["updates"],
            usage=Usage(episode.birth_logprobs, uses),
        )
        for episode, (number, birth, uses) in zip(episodes, arrays.pop("entries").tolist(), strict=True)
    ]
    if isinstance(method.buffer, FifoBuffer):
        method.buffer.add(restored)
    else:
        method.buffer.restore(restored, arrays, settings)
