"""A few evaluation episodes, kept for people to read."""

import json
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from freshper.io import write_text
from freshper.rollout.chat import Chat
from freshper.trajectory import Trajectory

_KEPT = 8


def save_samples(episodes: Sequence[Trajectory], chat: Chat, folder: Path, name: str) -> None:
    folder.mkdir(exist_ok=True)
    lines = []
    for number, episode in enumerate(episodes[:_KEPT]):
        pictures = [f"{name}-{number}-{index}.png" for index in range(len(episode.images))]
        for picture, png in zip(pictures, episode.images, strict=True):
            (folder / picture).write_bytes(png)
        record = {"format": 1, "success": episode.success, "score": episode.score, "stop": episode.stop}
        lines.append(json.dumps(record | {"turns": turns(episode, chat), "images": pictures}) + "\n")
    write_text(folder / f"{name}.jsonl", "".join(lines))


def turns(episode: Trajectory, chat: Chat) -> list[dict[str, str]]:
    runs = groupby(
        zip(episode.is_action.tolist(), episode.tokens.tolist(), strict=True), lambda pair: pair[0]
    )
    return [
        {"from": "policy" if sampled else "environment", "text": chat.text([token for _, token in run])}
        for sampled, run in runs
    ]
