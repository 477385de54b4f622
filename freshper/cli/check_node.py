"""`freshper check-node`: whether this node can train the paper's models."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from freshper.config.resolve import parse_assignments


def check_node(
    words: Annotated[list[str] | None, Argument(metavar="[0.5B|VL-3B|7B]... [KEY=VALUE]...")] = None,
    small: Annotated[bool, Option("--small", help="Tiny models, which need no GPU.")] = False,
    minutes: Annotated[float, Option(min=0, max=1440, help="The time limit of the whole check.")] = 45,
    scratch: Annotated[
        Path | None, Option(exists=True, file_okay=False, help="Where the weights go. Default: $TMPDIR.")
    ] = None,
) -> None:
    """Check this node's GPUs offline: train the paper's models briefly, with random weights."""
    from freshper.preflight.node_check import check

    names = [word for word in words or [] if "=" not in word]
    keys = parse_assignments([word for word in words or [] if "=" in word])
    if not check.check_node(names, keys, small=small, minutes=minutes, scratch=scratch):
        raise typer.Exit(1)
