"""The rule that chooses a search's winner. It reads the trials' validation curves, and no other result."""

import json
import logging
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean

from freshper.config import yaml_files
from freshper.config.resolve import revise
from freshper.config.spec import RunSpec
from freshper.errors import Diverged, UserError
from freshper.io import write_text
from freshper.process import is_first_rank
from freshper.runs.folder import RESULT_FORMAT, RerunCommands, RunFolder
from freshper.runs.identity import ComparedRun, check_together
from freshper.runs.migrations import read_spec, validate_spec
from freshper.runs.review import Review
from freshper.tuning import records
from freshper.tuning.records import CANDIDATES, SEARCH, SearchRecord, TrialRecord
from freshper.tuning.searches import Search

log = logging.getLogger(__name__)


def select(folder: Path) -> SearchRecord:
    """Choose the winner of the search in this folder. Write the specs of its runs, and then winner.json."""
    record = records.read_record(folder / SEARCH)
    if not record:
        raise UserError(f"{folder} has no {SEARCH}. Start a tuned study with snakemake.")
    candidates = yaml_files.read_mapping(folder / CANDIDATES)
    specs = [validate_spec(values, folder / CANDIDATES) for values in candidates["specs"]]
    search = Search(folder, record, specs, candidates["seeds"])
    trials = []
    for number, trial in enumerate(record.trials, 1):
        curves = [_curve(RunFolder(run), record.metric) for run in search.trial(number)]
        trials.append(TrialRecord(values=trial.values, curves=curves))
    best = max(trials, key=_merit)  # of equals, the earlier
    if best.score is None:
        raise UserError(f"{folder}: every trial diverged. Give tune.space lower values of learning_rate.")
    winner = trials.index(best) + 1

    # The trials must agree with one another, and with any run that an earlier choice began.
    commands = RerunCommands.of_study(folder.parents[2])
    tried = [RunFolder(run) for run in search.trials()]
    compared = [ComparedRun(str(run.path), None, run.path, run.identity()) for run in tried]
    check_together(compared, commands.text)
    code = {path: one for run in compared for path, one in run.identity.code.items()}
    accepted = {one.reason: one for run in compared for one in run.identity.accepted}
    made_with = compared[0].identity.model_copy(update={"code": code, "accepted": list(accepted.values())})
    chosen = search.runs(winner)
    review = Review({run: made_with.with_keys(spec.model_dump()) for run, spec in chosen.items()})
    if review.stale:
        raise UserError(f"trial {winner} now wins, but {review.refusal(commands)}")
    for run, spec in chosen.items():
        RunFolder(run).freeze(spec)

    commits = {start["commit"] for run in tried for start in run.provenance()["starts"]} - {None}
    choice = {"trials": trials, "winner": winner, "edges": _edges(specs[winner - 1], best, trials)}
    origin = {"commits": sorted(commits), "made_with": made_with.without_text()}
    record = record.model_copy(update=choice | origin)
    records.write_records(folder / records.WINNER, [record])
    return record


def _merit(trial: TrialRecord) -> tuple[float, float]:
    """Rank trials by their final value, and then by the mean of the whole curve."""
    if trial.score is None:
        return -math.inf, -math.inf
    return round(trial.score, 9), fmean(fmean(curve) for curve in trial.curves if curve)


def _curve(run: RunFolder, metric: str) -> list[float] | None:
    spec = read_spec(run.spec_file)
    if spec.eval_split != "validation":
        raise UserError(f"{run.path} was evaluated on the test split, so it is no trial. Delete the folder.")
    if has_diverged(run):
        return None
    key = f"eval_{metric}"
    return [float(f"{row[key]:.6g}") for row in run.whole_metrics(spec.iterations) if key in row]


def _edges(spec: RunSpec, best: TrialRecord, trials: list[TrialRecord]) -> dict[str, str]:
    """Return the keys in which the winner has the lowest or highest number tried, with room beyond it."""
    edges, values = {}, spec.model_dump()
    for key in best.values:
        value = values[key]
        if type(value) not in (int, float) or math.isinf(value):
            continue
        texts = {trial.values.get(key, "null") for trial in trials}
        tried = {float(text) for text in texts - {"null"}}
        if len(tried) < 2:
            continue
        if value == min(tried) and _can_go_on(spec, key, value, direction=-1):
            edges[key] = "lowest"
        if value == max(tried) and _can_go_on(spec, key, value, direction=1):
            edges[key] = "highest"
    return edges


def _can_go_on(spec: RunSpec, key: str, value: float, direction: int) -> bool:
    """Return whether the key takes the next value in this direction, or else half or twice this one."""
    step = 1 if isinstance(value, int) else 1e-9
    for beyond in {value + direction * step, type(value)(value * 2.0**direction)} - {value}:
        with suppress(UserError):
            revise(spec, {key: beyond})
            return True
    return False


@contextmanager
def losing_if_it_diverges(folder: RunFolder) -> Iterator[None]:
    """Give a trial that diverges a result, with which it loses. Any other run still fails."""
    try:
        yield
    except Diverged as error:
        if not (folder.path.resolve().parent / SEARCH).exists():
            raise
        if is_first_rank():
            log.warning("This trial diverged, and loses: %s", error)
            shutil.rmtree(folder.checkpoints, ignore_errors=True)
            folder.error_file.unlink(missing_ok=True)
            result = {"format": RESULT_FORMAT, "diverged": str(error)}
            write_text(folder.result_file, json.dumps(result) + "\n")


def has_diverged(folder: RunFolder) -> bool:
    return folder.is_finished() and "diverged" in json.loads(folder.result_file.read_bytes())
