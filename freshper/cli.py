"""The command line. Each command imports what it needs, so that none waits for torch in vain."""

import atexit
import gc
import json
import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from freshper.config.begun import keys_left_off
from freshper.config.resolve import parse_assignments, resolve, revise
from freshper.config.spec import MINIATURE, RunSpec
from freshper.errors import UserError
from freshper.runs.folder import RunFolder
from freshper.tools.playing_spec import spec_for_playing

log = logging.getLogger("freshper")
app = typer.Typer(
    help="A benchmark of experience replay in RL for language and vision-language models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Setting = Annotated[str, Option("--env", help="A setting: the name of a file in envs/.")]
Scale = Annotated[str | None, Option(help="Default: that of the run which made the model, else mini.")]
Keys = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Values that replace defaults.")]
SpecFile = Annotated[Path, Argument(metavar="SPEC.yaml")]


@app.command()
def train(
    words: Annotated[list[str] | None, Argument(metavar="[SPEC.yaml] [KEY=VALUE]...")] = None,
    env: Annotated[str | None, Option(help="A setting: the name of a file in envs/.")] = None,
    method: Annotated[str | None, Option(help="A name or module:Class. Default: freshper.")] = None,
    scale: Annotated[str | None, Option(help="mini (the default), small or paper.")] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    out: Annotated[Path | None, Option(help="The run's folder. Default: the folder of a spec.yaml.")] = None,
) -> None:
    """Train one run. The same command again resumes it."""
    from freshper.training import entry

    words = words or []
    if words and ("=" not in words[0] or (words[0].endswith(".yaml") and Path(words[0]).exists())):
        file, keys = Path(words[0]), parse_assignments(words[1:])
        if (env, method, scale, seed) != (None,) * 4:
            raise UserError(f"{file} already names its setting, method, scale and seed. Drop those options.")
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
    entry.train(spec, RunFolder(out))


@app.command("eval")
def evaluate(
    env: Setting,
    words: Annotated[list[str] | None, Argument(metavar="[MODEL] [KEY=VALUE]...")] = None,
    model: Annotated[str | None, Option(help="A folder or hub name. Default: the start weights.")] = None,
    scale: Scale = None,
    seed: int = 0,
) -> None:
    """Score a model on a setting's held-out problems, and print the figures as JSON."""
    words = list(words or [])
    model = words.pop(0) if words and "=" not in words[0] and not model else model
    spec = spec_for_playing(env, scale, seed, model, words)
    from freshper.training.standalone import score

    print(json.dumps(score(spec)))


@app.command()
def play(
    env: Setting,
    keys: Keys = None,
    model: Annotated[str | None, Option(help="Watch this model (a folder or hub name) instead.")] = None,
    scale: Scale = None,
    seed: Annotated[int, Option(min=0, help="Picks the problem.")] = 0,
) -> None:
    """Play one episode of a setting yourself, or watch a policy play it."""
    from freshper.tools import play

    spec = spec_for_playing(env, scale, seed, model, keys or [])
    play.watch(spec) if model or any(key.startswith("model=") for key in keys or []) else play.by_hand(spec)


@app.command()
def keys(
    parts: Annotated[
        list[str] | None, Argument(help="Methods, backbones or losses: names or module:Class.")
    ] = None,
) -> None:
    """List the keys of a method, a backbone or a loss. Without one, list the built-in ones."""
    from freshper.tools.keys import describe

    print(describe(parts or []))


@app.command()
def data(file: Path, env: Setting) -> None:
    """Show how a data file is understood: one JSON line per problem."""
    from freshper.envs import make
    from freshper.envs.questions import Questions, describe

    if not isinstance(make(env), Questions):
        raise UserError(f"{env} makes its own boards and reads no data. Name a setting such as gsm8k.")
    for problem in describe(make(env, data=str(file))):  # type: ignore[arg-type]
        print(json.dumps(problem, ensure_ascii=False))


@app.command()
def report(
    study: Annotated[str, Argument(help="A study's name or its results folder.")] = "quick",
    published: Annotated[bool, Option("--published", help="Redraw the published results instead.")] = False,
    against: Annotated[
        str, Option(help="The curves' axis: iterations, episodes, updates, tokens, compute or seconds.")
    ] = "iterations",
) -> None:
    """Draw a study's tables, figures and report.html from the runs that have finished."""
    from freshper.tools.reports import redraw_published, report_study

    print(redraw_published(against) if published else report_study(study, against))


@app.command()
def publish(
    study: Annotated[str, Argument(help="A study's name or its results folder.")],
    episodes: Annotated[bool, Option(help="Include sample episodes, which quote the data.")] = True,
) -> None:
    """Add a study's finished runs to results/published/, and redraw its tables and figures there."""
    from freshper.tools.publishing import publish_study

    print(publish_study(study, episodes=episodes))


@app.command()
def cost(
    rehearsal: Annotated[str, Argument(help="A rehearsal's name or its results folder.")] = "rehearsal",
    of: Annotated[str, Option(help="The name or file of the study that it rehearses.")] = "paper",
) -> None:
    """Project a study's GPU-hours, disk and job sizes from the finished runs of its rehearsal."""
    from freshper.config.study import Study, results_folder
    from freshper.costs.tables import write_costs

    print(write_costs(results_folder(rehearsal), Study.load(of)))


@app.command()
def status(
    study: Annotated[str | None, Argument(help="A study's name or folder, or a run's.")] = None,
) -> None:
    """Show each run's state, progress, time left and last error."""
    from freshper.tools.status import show_status

    show_status(study)


@app.command()
def doctor(
    words: Annotated[list[str] | None, Argument(metavar="[STUDY] [KEY=VALUE]...")] = None,
    study: Annotated[str, Option(help="A study's name or file.")] = "quick",
) -> None:
    """Check engines, GPUs, SLURM, models and data, and say what a study will cost."""
    from freshper.tools.doctor import examine

    words = list(words or [])
    study = words.pop(0) if words and "=" not in words[0] else study
    if not examine({"study": study} | parse_assignments(words), words):
        raise typer.Exit(1)


@app.command()
def check_node(
    words: Annotated[list[str] | None, Argument(metavar="[0.5B|VL-3B|7B]... [KEY=VALUE]...")] = None,
    small: Annotated[bool, Option("--small", help="Tiny models, which need no GPU.")] = False,
    minutes: Annotated[float, Option(min=0, max=1440, help="The time limit of the whole check.")] = 10,
    scratch: Annotated[
        Path | None, Option(exists=True, file_okay=False, help="Where the weights go. Default: $TMPDIR.")
    ] = None,
) -> None:
    """Check this node's GPUs offline: train the paper's models briefly, with random weights."""
    from freshper.node_check import check

    names = [word for word in words or [] if "=" not in word]
    keys = parse_assignments([word for word in words or [] if "=" in word])
    if not check.check_node(names, keys, small=small, minutes=minutes, scratch=scratch):
        raise typer.Exit(1)


@app.command()
def init(folder: Path) -> None:
    """Lay out the workflow in a folder of your own."""
    from freshper.tools.scaffold import lay_out

    lay_out(folder)
    print(f"Run `snakemake --cores 2` in {folder.resolve()}")


@app.command()
def fetch(spec_file: SpecFile) -> None:
    """Download and check a run's model and data, so that it can train offline."""
    from freshper.runs.model_files import locate
    from freshper.training.entry import prepare_data

    spec = RunSpec.read(spec_file)
    with RunFolder(spec_file.parent).noting_errors():
        if spec.model != MINIATURE:
            locate(spec.model)
        print(json.dumps(prepare_data(spec)))


@app.command(hidden=True)
def warm_start(spec_file: SpecFile) -> None:
    from freshper.training.standalone import make_start_weights

    with RunFolder(spec_file.parent).noting_errors():
        make_start_weights(RunSpec.read(spec_file))


@app.command(hidden=True)
def launch(spec_file: SpecFile) -> None:
    from freshper.workflow import launch

    launch.launch(spec_file)


def main() -> None:
    # Importing torch and transformers makes very many lasting objects. Full collections, during the
    # imports and at exit, would spend two seconds on them. Young garbage is collected as usual.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    handler = logging.StreamHandler(_CurrentStderr())
    log.addHandler(handler)
    log.propagate = False
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.WARNING)
    try:
        app()
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        if error.errno is None:
            raise
        sys.exit(f"Error: {error}. Check the path, its permissions and the free disk space.")


class _CurrentStderr:
    """The progress bar swaps `sys.stderr` in order to print above itself."""

    def write(self, text: str) -> None:
        sys.stderr.write(text)
