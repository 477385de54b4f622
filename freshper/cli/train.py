"""`freshper train`: one run."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from freshper.config.begun import keys_left_off
from freshper.config.resolve import parse_assignments, resolve, revise
from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.runs.folder import RunFolder
from freshper.tuning.divergence import losing_if_it_diverges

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
    from freshper.runs.needs import check_needs
    from freshper.training import entry

    words = words or []
    if words and ("=" not in words[0] or (words[0].endswith(".yaml") and Path(words[0]).exists())):
        file, keys = Path(words[0]), parse_assignments(words[1:])
        if (env, method, scale, seed) != (None,) * 4:
            raise UserError(f"{file} already names its setting, method, scale and seed. Drop those options.")
        if not file.exists() and len(file.parents) > 4 and file.parents[2].name == "provenance":
            from freshper.results.origins import unpack_specs

            unpack_specs(file.parents[3])  # a published study keeps them in one file
        spec = revise(RunSpec.read(file), keys)
        out = out or (file.parent if file.name == "spec.yaml" else file.with_suffix(""))
    elif env and out:
        keys = parse_assignments(words)
        spec = resolve(env, method or "freshper", scale or "mini", seed or 0, [keys_left_off([out]), keys])
    else:
        raise UserError(
            "give a spec file, or --env and --out: freshper train --env frozenlake --out runs/first"
        )
    for key in sorted({key for key in keys if "." not in key} - spec.keys_read().keys() - spec.rules.keys()):
        log.warning(
            "Warning: %s=%s does nothing for the method %s as it is set up.", key, keys[key], spec.method
        )
    check_needs([spec])
    with losing_if_it_diverges(folder := RunFolder(out)):
        entry.train(spec, folder, retrain)
