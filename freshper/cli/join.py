"""`freshper join`: tunes and runs one more method, and draws it among the arms of a published leaderboard."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from filelock import FileLock, Timeout
from typer import Argument, Option

from freshper.config import project, yaml_files
from freshper.config.resolve import parse_assignments
from freshper.config.study import FIGURES, RESULTS, Study
from freshper.errors import UserError, choose
from freshper.io import new_folder, write_text
from freshper.plugins import METHODS
from freshper.process import die_with_parent
from freshper.report import draw
from freshper.results.merging import merge
from freshper.results.origins import read_origins
from freshper.runs.folder import JOINING, REASON, RerunCommands, RunFolder
from freshper.training.checks import prepare_data
from freshper.tuning.joining import published_settings
from freshper.tuning.published import find_published, merge_searches
from freshper.tuning.searches import planned_runs, searches_of
from freshper.workflow.plan import Plan


def join(
    method: Annotated[str, Argument(help="Your method, as module:Class.")],
    ranges: Annotated[
        list[str] | None, Argument(metavar="[KEY=V1,V2,...]...", help="Values to try for its own keys.")
    ] = None,
    env: Annotated[list[str] | None, Option(help="A setting. Repeat it for more. Default: all.")] = None,
    leaderboard: Annotated[str, Option(help="The name of a published, tuned study.")] = "leaderboard",
    cores: Annotated[int, Option(min=1, help="How many to use. Default: all.", show_default=False)] = (
        os.cpu_count() or 1
    ),
    retrain: Annotated[
        bool, Option("--retrain", help="Set aside your runs that are out of date, and train them again.")
    ] = False,
    accept: Annotated[
        str | None, Option(help="Why an edit to your code is harmless.", metavar="REASON")
    ] = None,
) -> None:
    """Tune and run your method as the published arms were, and draw it among them. It resumes."""
    home = find_published(leaderboard)
    if not home:
        raise UserError(
            f"no leaderboard called '{leaderboard}' is published, here or in the installed package, so there "
            "is nothing to join. To tune every arm yourself, add your method to a study with a tune block."
        )
    method, space = METHODS.name(method), parse_assignments(ranges or [])
    settings = published_settings(home, {run.name: (run.spec, run.provenance) for run in read_origins(home)})
    envs = dict.fromkeys(choose("published setting", typed, settings) for typed in env or settings)
    name = home.name + "+" + re.split("[:.]", method)[-1].strip("_").lower()
    # The user's other studies may have made other weights from the same keys.
    os.environ["FRESHPER_SETUPS"] = str(RESULTS / name / "start_weights")

    words = ["freshper", "join", method, *(ranges or []), *(f"--env={one}" for one in env or [])]
    if leaderboard != "leaderboard":
        words.append(f"--leaderboard={leaderboard}")
    if cores != os.cpu_count():
        words.append(f"--cores={cores}")
    commands = RerunCommands(shlex.join([*words, "--retrain"]), shlex.join([*words, "--accept", REASON]))

    with _alone_in(RESULTS / name):
        files = {chosen: RESULTS / name / f"{chosen}.yaml" for chosen in envs}
        for chosen, file in files.items():
            write_text(file, yaml_files.dump({"name": name} | settings[chosen].study_for(method, space)))
            [search] = searches_of(Study.load(file))
            settings[chosen].admit(search, prepare_data(search.spec))
            keys = ", ".join(search.candidates[0].values)
            print(f"{chosen}: {len(search.trials())} trials over {keys}, then {len(search.runs(1))} seeds.")
        commands.save(RESULTS / name)
        for file in files.values():  # all are checked before any trains
            plan = Plan(
                {"study": str(file), "retrain": retrain, "accept_code_change": accept}, commands=commands
            )
            plan.invalidate_results()
            plan.check_stored_runs()
        for file in files.values():
            _train(file, cores)
        print(_draw_among(home, name))


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Hold the folder. Unlike Snakemake's own lock, this one ends with the process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise UserError(f"another `freshper join` is working in {folder}. Wait for it, or stop it.") from None
    with held:
        yield


def _train(file: Path, cores: int) -> None:
    study = Study.load(file)
    targets = [RunFolder(folder).result_file for folder in planned_runs(study)]
    words = ["--snakefile", project.SHIPPED / "Snakefile", *targets, "--cores", cores, "--quiet", "rules"]
    words += ["--rerun-incomplete", "--nolock", "--config", f"study={file}"]
    command = [sys.executable, "-m", "snakemake", *map(str, words)]
    sys.stdout.flush()
    done = subprocess.run(command, env=os.environ | {JOINING: "1"}, preexec_fn=die_with_parent, check=False)
    if done.returncode:
        raise UserError(f"not every run finished. See `freshper status {study.results}`, and run this again.")


def _draw_among(home: Path, name: str) -> str:
    """Merge the method's runs into a copy of the published study, draw that, and return the summary."""
    results, figures = RESULTS / name / home.name, FIGURES / name / home.name
    with new_folder(results) as draft:
        for path in home.iterdir():
            if path.is_file() and path.suffix != ".html":
                shutil.copyfile(path, draft / path.name)
        merge_searches(RESULTS / name, draft)
        merge(RESULTS / name, draft, episodes=True)
    table = draw(results, figures)
    return f"{table}\n\nReport:  {results / 'report.html'}\nTables:  {results / 'tables'}\nFigures: {figures}"
