"""`freshper train`: one run."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from freshper.config.resolve import check_needs, parse_assignments, resolve, revise
from freshper.errors import UserError
from freshper.runs.folder import RunFolder
from freshper.runs.migrations import read_spec
from freshper.tuning.selection import losing_if_it_diverges

log = logging.getLogger(__name__)


def train(
    words: Annotated[list[str] | None, Argument(metavar="[SPEC.yaml] [KEY=VALUE]...")] = None,
    env: Annotated[str | None, Option(help="A setting: the name of a file in envs/.")] = None,
    method: Annotated[str | None, Option(help="A name or module:Class. Default: freshper.")] = None,
    scale: Annotated[str | None, Option(help="mini (the default), small or paper.")] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    out: Annotated[Path | None, Option(help="The run's folder. Default: the folder of a spec.yaml.")] = None,
    retrain: Annotated[
        bool, Option("--retrain", help="If the stored run is out of date, set it aside and start again.")
    ] = False,
) -> None:
    """Train one run. The same command again resumes it."""
    from freshper.training.train import train as train_run

    words = words or []
    names_a_spec = words and ("=" not in words[0] or (words[0].endswith(".yaml") and Path(words[0]).exists()))
    if names_a_spec:
        file, keys = Path(words[0]), parse_assignments(words[1:])
        if any(option is not None for option in (env, method, scale, seed)):
            raise UserError(f"{file} already names its setting, method, scale and seed. Drop those options.")
        if not file.exists() and len(file.parents) > 4 and file.parents[2].name == "provenance":
            from freshper.results.origins import unpack_specs

            unpack_specs(file.parents[3])  # a published study keeps its specs in one file
        spec = revise(read_spec(file), keys)
        if out is None:
            out = file.parent if file.name == "spec.yaml" else file.with_suffix("")
    elif env and out:
        keys = parse_assignments(words)
        spec = resolve(env, method or "freshper", scale or "mini", seed or 0, keys)
    else:
        raise UserError(
            "give a spec file, or --env and --out: freshper train --env frozenlake --out runs/first"
        )

    used = spec.keys_read().keys() | spec.rules.keys()
    for key, value in sorted(keys.items()):
        if "." not in key and key not in used:
            log.warning(
                "Warning: %s=%s does nothing for the method %s as it is set up.", key, value, spec.method
            )
    check_needs([spec])
    folder = RunFolder(out)
    with losing_if_it_diverges(folder):
        train_run(spec, folder, retrain)
