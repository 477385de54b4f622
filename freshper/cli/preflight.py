"""The commands to run before GPU hours are spent: `doctor`, `check-node` and `cost`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from freshper.config.resolve import parse_assignments
from freshper.config.study import Study, results_folder


def doctor(
    words: Annotated[list[str] | None, Argument(metavar="[STUDY] [KEY=VALUE]...")] = None,
    study: Annotated[str, Option(help="A study's name or file.")] = "quick",
    gpu_memory: Annotated[
        str | None, Option(metavar="GB", help="Only say what fits on cards of this size, such as 24.")
    ] = None,
) -> None:
    """Check GPU memory, engines, GPUs, SLURM, models and data, and say what a study will cost."""
    from freshper.preflight.doctor import examine

    words = words or []
    if words and "=" not in words[0]:
        study, *words = words
    if gpu_memory:
        words.append(f"gpu_memory_gb={gpu_memory}")
    if not examine({"study": study} | parse_assignments(words), words, only_memory=bool(gpu_memory)):
        raise typer.Exit(1)


def check_node(
    words: Annotated[list[str] | None, Argument(metavar="[0.5B|VL-3B|7B]... [KEY=VALUE]...")] = None,
    small: Annotated[bool, Option("--small", help="Tiny models, which need no GPU.")] = False,
    minutes: Annotated[float, Option(min=0, max=1440, help="The time limit of the whole check.")] = 45,
    scratch: Annotated[
        Path | None, Option(exists=True, file_okay=False, help="Where the weights go. Default: $TMPDIR.")
    ] = None,
) -> None:
    """Check this node's GPUs offline: train the paper's models briefly, with random weights."""
    from freshper.preflight.check_node import check_models

    names = [word for word in words or [] if "=" not in word]
    keys = parse_assignments([word for word in words or [] if "=" in word])
    if not check_models(names, keys, small=small, minutes=minutes, scratch=scratch):
        raise typer.Exit(1)


def cost(
    rehearsal: Annotated[str, Argument(help="A rehearsal's name or its results folder.")] = "rehearsal",
    of: Annotated[str, Option(help="The name or file of the study that it rehearses.")] = "paper",
) -> None:
    """Project a study's GPU-hours, disk and job sizes from the finished runs of its rehearsal."""
    from freshper.preflight.cost import write_costs

    print(write_costs(results_folder(rehearsal), Study.load(of)))
