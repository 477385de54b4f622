"""`freshper eval`: a model's figures on held-out problems."""

import json
from typing import Annotated

from typer import Argument, Option

from freshper.cli.options import ScaleName, SettingName, spec_for_playing


def evaluate(
    env: SettingName,
    words: Annotated[list[str] | None, Argument(metavar="[MODEL] [KEY=VALUE]...")] = None,
    model: Annotated[str | None, Option(help="A folder or hub name. Default: the start weights.")] = None,
    scale: ScaleName = None,
    seed: int = 0,
) -> None:
    """Score a model on a setting's held-out problems, and print the figures as JSON."""
    words = list(words or [])
    if words and "=" not in words[0] and not model:
        model = words.pop(0)
    spec = spec_for_playing(env, scale, seed, model, words)
    from freshper.engines.fitting import explaining_out_of_memory
    from freshper.training.standalone import score

    with explaining_out_of_memory(spec):
        print(json.dumps(score(spec)))
