"""One episode in the terminal, played by a person or by a policy."""

import re
import sys
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from tempfile import mkdtemp
from typing import Annotated

import numpy as np
from PIL.Image import Image
from rich.color import Color
from rich.console import Console
from rich.style import Style
from rich.text import Text
from typer import Option

from freshper.cli.options import Assignments, ScaleName, SettingName, spec_for_playing
from freshper.config.spec import RunSpec
from freshper.envs import env_factory

_PREVIEW_WIDTH = 48


def play(
    env: SettingName,
    keys: Assignments = None,
    model: Annotated[str | None, Option(help="Watch this model (a folder or hub name) instead.")] = None,
    scale: ScaleName = None,
    seed: Annotated[int, Option(min=0, help="Picks the problem.")] = 0,
) -> None:
    """Play one episode of a setting yourself, or watch a policy play it."""
    spec = spec_for_playing(env, scale, seed, model, keys or [])
    watch(spec) if model or any(key.startswith("model=") for key in keys or []) else by_hand(spec)


def by_hand(spec: RunSpec) -> None:
    env = env_factory(spec)()
    env.prepare()
    observation, score = env.reset(spec.seed, "train"), 0.0
    print("Type a reply and press Enter. Text without tags is sent as <answer>text</answer>. Ctrl-D quits.\n")
    while True:
        _show(observation.text, observation.images)
        print("> ", end="", flush=True)
        if not (typed := sys.stdin.readline()):
            print(f"\nStopped with score {score:g}.")
            return
        step = env.step(typed.strip() if re.search(r"<\w+>", typed) else f"<answer>{typed.strip()}</answer>")
        observation, score = step.observation, score + step.reward
        if step.terminated or step.truncated:
            _show(observation.text, observation.images)
            _conclude(step.success, score)
            return


def watch(spec: RunSpec) -> None:
    from freshper.policy.vision import from_png
    from freshper.rollout.collector import Task
    from freshper.training.samples import turns
    from freshper.training.standalone import collector_for

    collector = collector_for(spec)
    [episode] = collector.play([Task(spec.seed, "train", spec.seed)])
    pictures = map(from_png, episode.images)
    for turn in turns(episode, collector.chat):
        if turn["from"] == "policy":
            print(f"> {turn['text']}")
        else:
            _show(turn["text"], list(islice(pictures, 1)))
    _conclude(episode.success, episode.score)


def _conclude(success: bool, score: float) -> None:
    print(f"{'Won' if success else 'Lost'}, with score {score:g}.")


def _show(text: str, pictures: Sequence[Image]) -> None:
    print(text.strip())
    for picture in pictures:
        path = Path(mkdtemp(prefix="freshper-")) / "picture.png"
        picture.save(path)
        if sys.stdout.isatty():
            Console().print(_preview(picture))
        print(f"Picture: {path}")


def _preview(picture: Image) -> Text:
    """Two pixels to a character: the upper one in the foreground of a half block."""
    small = picture.convert("RGB")
    small.thumbnail((_PREVIEW_WIDTH, _PREVIEW_WIDTH))
    pixels, text = np.asarray(small).tolist(), Text()
    for upper, lower in zip(pixels[::2], pixels[1::2], strict=False):
        for top, bottom in zip(upper, lower, strict=True):
            text.append("▀", Style(color=Color.from_rgb(*top), bgcolor=Color.from_rgb(*bottom)))
        text.append("\n")
    return text
