"""`freshper join`: tunes and runs one more method, and draws it among the arms of a published leaderboard."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Argument, Option

from freshper.config import project, yaml_files
from freshper.config.resolve import Values, parse_assignments
from freshper.config.spec import RunSpec
from freshper.config.study import FIGURES, RESULTS, Study
from freshper.errors import UserError, choose
from freshper.io import new_folder, write_text
from freshper.plugins import METHODS
from freshper.process import die_with_parent
from freshper.report import draw
from freshper.results.merging import merge
from freshper.results.origins import RESTORE, read_origins
from freshper.runs.folder import JOINING, REASON, RerunCommands, RunFolder
from freshper.runs.identity import Conflict, Identity, Scope, conflicts, listing, scope_of_arms
from freshper.runs.migrations import read_identity, validate_spec
from freshper.runs.model_files import model_fingerprint
from freshper.runs.provenance import current_identity
from freshper.runs.start_weights import needs_warm_start, weights_name
from freshper.swept import splits_a_setting
from freshper.training.checks import prepare_data
from freshper.tuning import published
from freshper.tuning.records import FILE, SearchRecord, read_records
from freshper.tuning.searches import Search, as_tuned, plan_search, planned_runs, searches_of
from freshper.tuning.tune import read_tune
from freshper.workflow.plan import Plan

DEFAULT_LEADERBOARD = "arena"
"""The published study that is joined unless another is named. The wheel must hold it."""
_FIXED_FOR_ALL = ("batch_size", "equal_episodes", "temperature")
"""Besides the keys that make a setting, these decide how much a run plays and how it is evaluated."""
_RANGES = Argument(
    metavar="[KEY=VALUES]...", help="What to try for its own keys: 0.5..4, log:0.5..4, or a list as in 1,2,4."
)
_CORES = Option(min=1, help="How many to use. Default: all.", show_default=False)
_RETRAIN = Option("--retrain", help="Set aside your runs that are out of date, and train them again.")
_ACCEPT = Option(help="Why an edit to your code is harmless.", metavar="REASON")


class PublishedArm(NamedTuple):
    """An arm of a built-in method, whose search and finished run show how its setting is to be played."""

    search: SearchRecord
    spec: RunSpec
    identity: Identity
    seeds: list[int]


def join(
    method: Annotated[str, Argument(help="Your method, as module:Class.")],
    ranges: Annotated[list[str] | None, _RANGES] = None,
    env: Annotated[list[str] | None, Option(help="A setting. Repeat it for more. Default: all.")] = None,
    leaderboard: Annotated[str, Option(help="The name of a published, tuned study.")] = DEFAULT_LEADERBOARD,
    cores: Annotated[int, _CORES] = os.cpu_count() or 1,
    retrain: Annotated[bool, _RETRAIN] = False,
    accept: Annotated[str | None, _ACCEPT] = None,
) -> None:
    """Tune and run your method as the published arms were, and draw it among them. It resumes."""
    home = published.find_published(leaderboard)
    if not home:
        raise UserError(
            f"no leaderboard called '{leaderboard}' is published, here or in the installed package, so there "
            "is nothing to join. To tune every arm yourself, add your method to a study with a tune block."
        )
    method, space = METHODS.name(method), parse_assignments(ranges or [])
    arms = _published_arms(home)
    try:
        envs = dict.fromkeys(choose("published setting", typed, arms) for typed in env or arms)
    except UserError as error:
        raise UserError(f"{home.name}: {error} To join another study, give --leaderboard NAME.") from None
    if any(search.method == method and search.env in envs for search in read_records(home / FILE)):
        raise UserError(f"{method} is already among the arms of {home}. Give yours another name.")
    name = home.name + "+" + re.split("[:.]", method)[-1].strip("_").lower()
    # The user's other studies may have made other weights from the same keys.
    os.environ["FRESHPER_SETUPS"] = str(RESULTS / name / "start_weights")

    words = ["freshper", "join", method, *(ranges or []), *(f"--env={one}" for one in env or [])]
    if leaderboard != DEFAULT_LEADERBOARD:
        words.append(f"--leaderboard={leaderboard}")
    if cores != os.cpu_count():
        words.append(f"--cores={cores}")
    commands = RerunCommands(shlex.join([*words, "--retrain"]), shlex.join([*words, "--accept", REASON]))

    # Unlike Snakemake's own lock, this one ends with the process, however that ends.
    with RunFolder(RESULTS / name).claimed(by="`freshper join`"):
        files = {chosen: RESULTS / name / f"{chosen}.yaml" for chosen in envs}
        for chosen, file in files.items():
            write_text(file, yaml_files.dump({"name": name} | _study_keys(arms[chosen], method, space)))
            study = Study.load(file)
            [search] = searches_of(study)
            _check_design(study, arms[chosen].search)
            _admit(search, arms[chosen], home)
            stages = [f"{len(search.trials())} trials over {', '.join(search.record.trials[0].values)}"]
            if search.record.finalists:
                stages.append(f"{len(search.finalists())} more runs of the best {search.record.finalists}")
            print(f"{chosen}: {', then '.join(stages)}, then {len(search.runs(1))} seeds.")
        commands.save(RESULTS / name)
        config = {"retrain": retrain, "accept_code_change": accept}
        for file in files.values():  # all are checked before any trains
            plan = Plan({"study": str(file)} | config, commands=commands)
            plan.invalidate_results()
            plan.check_stored_runs()
        for file in files.values():
            _train(file, cores)
        print(_draw_among(home, name))


def _published_arms(home: Path) -> dict[str, PublishedArm]:
    """Return an arm of each setting that can be joined: that of on_policy, if there is one."""
    arms, origins = {}, read_origins(home)
    searches = [search for search in read_records(home / FILE) if not search.is_rung]
    for search in sorted(searches, key=lambda search: search.method != "on_policy"):
        runs = [run for run in origins if run.name.startswith(f"{search.name}/")]
        finished = [run for run in runs if run.provenance]
        if finished and search.env not in arms and search.method in METHODS.built_in:  # so it is installed
            name, text, provenance = finished[0]
            spec = validate_spec(yaml_files.parse(text, home / name), home / name)
            identity = read_identity(provenance or {}, spec.model_dump(), home / name, RESTORE)
            identity.fingerprints = search.made_with.fingerprints | identity.fingerprints
            for run in finished:  # the other sets of start weights
                own = read_identity(run.provenance or {}, identity.keys, home / run.name, RESTORE)
                identity.fingerprints = own.fingerprints | identity.fingerprints
            seeds = sorted(int(run.name.rpartition("/seed")[2]) for run in runs)
            arms[search.env] = PublishedArm(search, as_tuned(spec, search.best.values), identity, seeds)
    if not arms:
        raise UserError(f"{home} has no finished run of a built-in method, so there is nothing to join.")
    return arms


def _study_keys(arm: PublishedArm, method: str, space: Values) -> Values:
    """Return the study that tunes and runs a method as this arm was. `space` is the method's own."""
    keys = arm.search.study_keys()
    fixed = space.keys() & {*keys, *keys["tune"]["space"]}
    if fixed:
        raise UserError(f"the leaderboard gives every arm the same values of {min(fixed)}. Leave it out.")
    keys["tune"]["per_method"] = {method: space}
    return {"envs": [arm.spec.env], "methods": [method], "seeds": arm.seeds} | keys


def _check_design(study: Study, theirs: SearchRecord) -> None:
    """Refuse to go on if the published protocol no longer leads to the published trials."""
    tune = read_tune(study)
    if any(trial.values.keys() - tune.space.keys() for trial in theirs.trials):
        return  # the arm's own lists are not part of the protocol, so it cannot be planned again
    ours = plan_search(study, tune, theirs.env, theirs.method, len(theirs.design), rung=None).record
    if ours.design != theirs.design:
        raise UserError(
            f"your trials would lie at other points than the published ones of {theirs.name}. "
            "Install the releases of freshper and scipy that published them."
        )


def _admit(search: Search, arm: PublishedArm, home: Path) -> None:
    """Refuse other keys, data, code or weights than the published ones, and install those weights."""
    first = search.specs[0]
    now = current_identity(first, prepare_data(first))
    for trial, spec in zip(search.record.trials, search.specs, strict=True):
        found = _conflicts(arm, as_tuned(spec, trial.values), now)
        if found:
            raise UserError(
                f"{spec.method} would not be run as the published arms of {spec.env} were (theirs -> yours):"
                f"{listing(found)}\nUndo that in the method's defaults, on the command line, or in this "
                "folder's files. If you changed none of those, install the release that published them."
            )
    if not needs_warm_start(first):
        return
    runs = search.trials() | search.finalists() | search.runs(1)
    for name, spec in {weights_name(spec): spec for spec in runs.values()}.items():
        shipped = published.shipped_weights(home, spec)
        if not shipped or model_fingerprint(shipped / "model") != arm.identity.fingerprints.get(name):
            raise UserError(
                f"{home} lacks the weights that its arms of {first.env} started from. "
                "Restore its start_weights folder, or install the package again."
            )
        published.check_weights(shipped, spec)
        published.install_weights(shipped, spec)


def _conflicts(arm: PublishedArm, spec: RunSpec, now: Identity) -> list[Conflict]:
    of_any_arms = scope_of_arms(arm.spec, spec).compares_key
    scope = Scope(lambda key: of_any_arms(key) or splits_a_setting(key) or key in _FIXED_FOR_ALL)
    found = conflicts(arm.identity, now.with_keys(spec.model_dump()), scope)
    if spec.label.metric != arm.spec.label.metric:
        found.append(Conflict(f"label.metric: {arm.spec.label.metric} -> {spec.label.metric}"))
    return found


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
        published.merge_searches(RESULTS / name, draft)
        merge(RESULTS / name, draft, episodes=True)
    table = draw(results, figures)
    return f"{table}\n\nReport:  {results / 'report.html'}\nTables:  {results / 'tables'}\nFigures: {figures}"
