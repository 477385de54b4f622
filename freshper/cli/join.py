"""`freshper join`: tunes and runs one more method, and draws it among the arms of a published leaderboard."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from freshper.config import project, yaml_files
from freshper.config.resolve import parse_assignments
from freshper.config.spec import RunSpec
from freshper.config.study import FIGURES, RESULTS, Study
from freshper.errors import UserError, choose
from freshper.io import new_folder, write_text
from freshper.plugins import METHODS
from freshper.report import draw
from freshper.report.stored.merging import merge
from freshper.report.stored.origins import read_origins
from freshper.runs.folder import RunFolder
from freshper.training.entry import prepare_data
from freshper.tuning.joining import PublishedSetting
from freshper.tuning.published import find_published, merge_searches
from freshper.tuning.records import FILE, read_records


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
) -> None:
    """Tune and run your method as the published arms were, and draw it among them. It resumes."""
    if not (home := find_published(leaderboard)):
        raise UserError(
            f"no leaderboard called '{leaderboard}' is published, here or in the installed package, so there "
            "is nothing to join. To tune every arm yourself, add your method to a study with a tune block."
        )
    method, own, settings = METHODS.name(method), parse_assignments(ranges or []), _settings(home)
    name = home.name + "+" + re.split("[:.]", method)[-1].strip("_").lower()
    # The user's other studies may have made other weights from the same keys.
    os.environ["FRESHPER_SETUPS"] = str(RESULTS / name / "start_weights")
    studies = {}
    for chosen in dict.fromkeys(choose("published setting", typed, settings) for typed in env or settings):
        file = RESULTS / name / f"{chosen}.yaml"
        write_text(file, yaml_files.dump({"name": name} | settings[chosen].study_of(method, own)))
        studies[file] = study = Study.load(file)
        [search] = study.searches
        settings[chosen].admit(search, prepare_data)
        keys = ", ".join(search.candidates[0].values)
        print(f"{chosen}: {len(search.trials())} trials over {keys}, then {len(search.runs(1))} seeds.")
    for file, study in studies.items():
        _train(file, study, cores)
    print(_draw_among(home, name))


def _settings(home: Path) -> dict[str, PublishedSetting]:
    """Each is known by a finished run of one of our own methods, since another's may not be installed."""
    searches, origins, settings = read_records(home / FILE), read_origins(home), {}
    for search in sorted(searches, key=lambda search: search.method != "on_policy"):
        runs = [origin for origin in origins if origin.name.startswith(f"{search.name}/")]
        finished = next((run for run in runs if run.provenance), None)
        if (
            finished
            and finished.provenance
            and search.method in METHODS.built_in
            and search.env not in settings
        ):
            settings[search.env] = PublishedSetting(
                home,
                [other for other in searches if other.env == search.env],
                search,
                RunSpec.model_validate(yaml_files.parse(finished.spec, finished.name)),
                finished.provenance["fingerprints"],
                sorted(int(run.name.rpartition("/seed")[2]) for run in runs),
            )
    if not settings:
        raise UserError(f"{home} has no finished run of a built-in method, so there is nothing to join.")
    return settings


def _train(file: Path, study: Study, cores: int) -> None:
    targets = [RunFolder(folder).result_file for folder in study.runs()]
    words = ["--snakefile", project.SHIPPED / "Snakefile", *targets, "--cores", cores, "--quiet", "rules"]
    words += ["--rerun-incomplete", "--config", f"study={file}"]
    sys.stdout.flush()
    if subprocess.run([sys.executable, "-m", "snakemake", *map(str, words)], check=False).returncode:
        raise UserError(f"not every run finished. See `freshper status {study.results}`, and run this again.")


def _draw_among(home: Path, name: str) -> str:
    """In a copy, which leaves the published results as they are."""
    results, figures = RESULTS / name / home.name, FIGURES / name / home.name
    with new_folder(results) as draft:
        for path in home.iterdir():
            if path.is_file() and path.suffix != ".html":
                shutil.copyfile(path, draft / path.name)
        merge_searches(RESULTS / name, draft)
        merge(RESULTS / name, draft, episodes=True)
    table = draw(results, figures)
    return f"{table}\n\nReport:  {results / 'report.html'}\nTables:  {results / 'tables'}\nFigures: {figures}"
