"""What a study will cost: upper bounds from its plan, and a projection from the runs of its rehearsal."""

import math
import shutil
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import fmean

import pandas as pd
from safetensors import safe_open

from freshper.config.spec import MINIATURE, RunSpec
from freshper.config.study import Study
from freshper.engines.memory import trained_parameters
from freshper.engines.shapes import shape_of
from freshper.errors import UserError
from freshper.io import write_text
from freshper.report.tables.markup import Section, Table, as_markdown, as_text
from freshper.results.csv_files import write_csv
from freshper.runs.folder import RunFolder
from freshper.runs.identity import scope_of_arms, spec_conflicts
from freshper.runs.migrations import read_spec
from freshper.runs.model_files import on_disk
from freshper.runs.start_weights import needs_warm_start
from freshper.tuning.searches import planned_runs
from freshper.workflow.jobs import Job
from freshper.workflow.plan import Plan

STATE_BYTES = 12  # for each parameter: a float32 weight and Adam's two moments
_CHECKPOINTS = 3  # two kept, and one being written
_BYTES_PER_TOKEN = 5
_BYTES_PER_SAMPLED_TOKEN = 24
_MINIATURE_PARAMETERS = 500_000
_MARGIN = 1.5  # of a suggested job size over the projection
_PHASES = ("collect", "score", "update", "replay", "sync", "learner_idle")

# For each column of cost.csv, its heading in cost.md and how a setting's runs are combined.
_COST_COLUMNS = {
    "runs": ("Runs", "sum"),
    "iteration_seconds": ("s/iteration", "max"),
    "longest_hours": ("Longest run, h", "max"),
    "gpu_hours": ("GPU-hours", "sum"),
    "cpu_hours": ("CPU-hours", "sum"),
    "policies_gb": ("Policies, GB", "sum"),
    "checkpoint_gb": ("Checkpoint, GB", "max"),
}
_SIZE_COLUMNS = {
    "nodes": ("nodes", "first"),
    "gpus": ("gpus", "first"),
    "cpus": ("cpus", "first"),
    "gpu_peak_gb": ("GPU peak, GB", "max"),
    "node_peak_gb": ("Node peak, GB", "max"),
    "memory_gb": ("memory_gb", "max"),
    "hours": ("hours", "max"),
    "notice_seconds": ("notice_seconds", "max"),
}


def describe_bounds(plan: Plan, parallel_jobs: int, attempts: int) -> str:
    """Return, as text, upper bounds on the disk and the GPU-hours that the unfinished runs will take."""
    left = {folder: spec for folder, spec in plan.runs.items() if not RunFolder(folder).result_file.exists()}
    lines = [f"Runs: {len(plan.runs)}, of which {len(left)} are still to finish."]

    unsized = sorted({spec.model for spec in left.values() if not _stored_parameters(spec)})
    if unsized:
        lines.append(f"Disk: unknown until {', '.join(unsized)} can be read.")
    else:
        policies = sum(_stored_parameters(spec) * _weight_bytes(spec) for spec in left.values())
        largest = sorted(map(_max_checkpoint_bytes, left.values()), reverse=True)[:parallel_jobs]
        lines.append(
            f"Disk: {policies / 1e9:,.2f} GB of final policies, and at most "
            f"{_CHECKPOINTS * sum(largest) / 1e9:,.1f} GB of checkpoints while {len(largest)} runs train at "
            f"once. Pictures and downloads come on top. {shutil.disk_usage('.').free / 1e9:,.0f} GB are free "
            "here."
        )

    jobs = [plan.jobs[folder] for folder in left]
    if left:
        jobs += [plan.jobs[folder] for folder, spec in plan.setups.items() if needs_warm_start(spec)]
    hours = sum(job.nodes * job.gpus * job.hours for job in jobs)
    lines.append(
        f"GPU-hours: at most {hours:,.0f} if every run ends within its time limit, "
        f"and at most {hours * attempts:,.0f} with all {attempts} attempts."
    )
    if hours and not plan.study.grid.rehearses:
        lines.append("Those are only bounds. A rehearsal measures the cost: see docs/cluster.md.")
    return "\n".join(lines)


def _stored_parameters(spec: RunSpec) -> int:
    """Count the parameters that a run trains and saves, or return 0 if its model cannot be read."""
    if spec.model == MINIATURE:
        return _MINIATURE_PARAMETERS
    shape, folder = shape_of(spec.model), on_disk(spec.model)
    if shape:
        return trained_parameters(spec, shape)
    return _count_parameters(folder) if folder else 0


@cache
def _count_parameters(folder: Path) -> int:
    count = 0
    for path in folder.glob("*.safetensors"):
        shard = safe_open(path, "np")
        names = shard.keys()
        count += sum(math.prod(shard.get_slice(name).get_shape()) for name in names)
    return count


def _weight_bytes(spec: RunSpec) -> int:
    return 2 if spec.learner == "deepspeed" and spec.dtype == "bfloat16" else 4


def _state_bytes(spec: RunSpec) -> int:
    """Return a checkpoint's bytes for each parameter, with the weights of the batches in flight."""
    return STATE_BYTES + spec.lag * _weight_bytes(spec)


def _stored_episodes(spec: RunSpec) -> int:
    """Return how many episodes the run holds at its end, as far as the method's keys tell."""
    room = spec.part_keys.get("capacity") or spec.part_keys.get("window", 0) * spec.batch_size
    return min(room, spec.iterations * spec.batch_size)


def _max_checkpoint_bytes(spec: RunSpec) -> int:
    sampled = min(spec.context, spec.reply_tokens * spec.rules["max_turns"])
    episode = spec.context * _BYTES_PER_TOKEN + sampled * _BYTES_PER_SAMPLED_TOKEN
    return _stored_parameters(spec) * _state_bytes(spec) + _stored_episodes(spec) * episode


class _MeasuredRun:
    """A finished run of the rehearsal."""

    def __init__(self, folder: RunFolder) -> None:
        self.spec = read_spec(folder.spec_file)
        self.job = Job.read(folder.path)
        self.rows = folder.metrics()
        self.policy = folder.policy

    def values(self, metric: str) -> list[float]:
        return [row[metric] for row in self.rows if metric in row]

    def peak(self, metric: str) -> float:
        """Return the metric's largest value, or 0 for what never happened, such as a save."""
        return max(self.values(metric), default=0.0)


def _closest_run(spec: RunSpec, measured: Sequence[_MeasuredRun]) -> _MeasuredRun | None:
    """Return a run of the same setting and method or, failing that, with as many updates in an iteration."""
    in_setting = [run for run in measured if run.spec.env == spec.env]
    candidates = [run for run in in_setting if run.spec.method == spec.method]
    updates = spec.part_keys.get("replay_updates")
    if updates is not None:
        candidates += [run for run in in_setting if run.spec.part_keys.get("replay_updates") == updates]
    return candidates[0] if candidates else None


def _project(spec: RunSpec, basis: _MeasuredRun) -> dict[str, object]:
    """Return the columns of cost.csv for one run of the study, at the pace of the rehearsal's run `basis`."""
    iteration = fmean(sum(row.get(f"time_{phase}", 0) for phase in _PHASES) for row in basis.rows[1:])
    *evaluations, final_evaluation = basis.values("time_evaluate")
    evaluating = math.ceil(spec.iterations / spec.eval_every) * fmean(evaluations) + final_evaluation
    working = spec.iterations * iteration + evaluating
    saves = 0.0
    if spec.checkpoint_every:
        saves = (spec.iterations - 1) // spec.checkpoint_every
    if spec.checkpoint_minutes:
        saves = max(saves, working // (60 * spec.checkpoint_minutes))
    hours = (basis.peak("time_startup") + working + saves * basis.peak("time_checkpoint")) / 3600
    # From a signal at the worst moment to a whole checkpoint.
    notice_seconds = iteration + evaluations[0] + basis.peak("time_save")

    job = basis.job
    buffer_gb = 0.0
    if _stored_episodes(basis.spec):
        buffer_gb = basis.peak("memory_buffer_gb") * _stored_episodes(spec) / _stored_episodes(basis.spec)
    samplers_gb = min(basis.spec.samplers, job.ranks_per_node) * basis.peak("memory_sampler_gb")
    return {
        "env": spec.env,
        "runs": 1,
        "iteration_seconds": iteration,
        "longest_hours": hours,
        "gpu_hours": hours * job.nodes * job.gpus,
        "cpu_hours": hours * job.nodes * job.cpus,
        "policies_gb": sum(path.stat().st_size for path in basis.policy.iterdir()) / 1e9,
        "checkpoint_gb": _count_parameters(basis.policy) * _state_bytes(spec) / 1e9 + buffer_gb,
        "nodes": job.nodes,
        "gpus": job.gpus,
        "cpus": job.cpus,
        "gpu_peak_gb": basis.peak("memory_gpu_used_gb"),
        "node_peak_gb": basis.peak("memory_node_gb"),
        "memory_gb": math.ceil(_MARGIN * (basis.peak("memory_node_gb") + samplers_gb + buffer_gb)),
        "hours": math.ceil(_MARGIN * hours),
        "notice_seconds": math.ceil(_MARGIN * notice_seconds),
    }


def _differing_keys(spec: RunSpec, rehearsed: RunSpec) -> set[str]:
    """Return the keys in which the rehearsal's run was not the study's, apart from its length."""
    conflicts = spec_conflicts(spec, rehearsed, scope_of_arms(spec, rehearsed))
    keys = {conflict.name.removeprefix("rules.").partition(".")[0] for conflict in conflicts}
    if spec.device != rehearsed.device:
        keys.add("device")
    return keys - {"iterations", "eval_every"}


def write_costs(rehearsal: Path, study: Study) -> str:
    """Write the study's cost.md and cost.csv into the rehearsal's folder, and return the report as text."""
    name = study.grid.name
    results = sorted(rehearsal.glob("runs/*/*/*/result.json"))
    measured = [_MeasuredRun(RunFolder(path.parent)) for path in results]
    projected, differing, unmeasured = [], set(), Counter[str]()
    for spec in planned_runs(study).values():
        basis = _closest_run(spec, measured)
        if basis:
            projected.append(_project(spec, basis))
            differing |= _differing_keys(spec, basis.spec)
        else:
            unmeasured[spec.env] += 1
    if not projected:
        raise UserError(
            f"{rehearsal} has no finished run of a setting and method of {name}. "
            f"See `freshper status {rehearsal}`."
        )
    combine = {column: how for column, (_, how) in (_COST_COLUMNS | _SIZE_COLUMNS).items()}
    settings = pd.DataFrame(projected).groupby("env", sort=False).agg(combine)
    rows = settings.round(4).reset_index().to_dict("records")
    write_csv(rehearsal / "cost.csv", [{"format": 1, **row} for row in rows])

    def table(caption: str, title: str, columns: dict[str, tuple[str, str]], notes: list[str]) -> Table:
        cells = [[env, *map(_number, values)] for env, values in settings[list(columns)].iterrows()]
        section = Section(title, f"projected from {len(measured)} runs of {rehearsal.resolve().name}", cells)
        return Table(
            caption, ["Setting", *(heading for heading, _ in columns.values())], [section], notes, []
        )

    advice = (
        "nodes, gpus and cpus are the rehearsal's. The last three columns are job keys for cluster.yaml: "
        f"{_MARGIN} times the projection, with the buffer full. A run that outlasts its hours resumes."
    )
    notes = _cost_notes(name, settings, differing, unmeasured)
    tables = [
        table(f"The cost of {name}", "Each setting's runs", _COST_COLUMNS, notes),
        table(f"Job sizes for {name}", "Each setting's largest run", _SIZE_COLUMNS, [advice]),
    ]
    write_text(rehearsal / "cost.md", "\n".join(map(as_markdown, tables)))
    return "\n\n".join(map(as_text, tables))


def _cost_notes(
    name: str, settings: pd.DataFrame, differing: set[str], unmeasured: Counter[str]
) -> list[str]:
    notes = []
    if differing:
        notes.append(
            f"This is not the cost of {name} itself, but that of as many and as long runs with this "
            f"rehearsal's values of {', '.join(sorted(differing))}."
        )
    if unmeasured:
        counts = ", ".join(f"{count} of {env}" for env, count in unmeasured.items())
        notes.append(f"Left out, since the rehearsal has no finished run like them: {counts}.")
    total = settings.sum().map(_number)
    largest = _number(_CHECKPOINTS * settings.checkpoint_gb.max())
    return [
        *notes,
        f"In all: {total.runs} runs, {total.gpu_hours} GPU-hours and {total.cpu_hours} CPU-hours.",
        f"Disk: {total.policies_gb} GB of final policies. While it trains, a run also holds up to "
        f"{_CHECKPOINTS} checkpoints, or {largest} GB for the largest. The rehearsal has already fetched the "
        "models and the data.",
        "s/iteration is the slowest method's. The pace is that of the first iterations: replies and episodes "
        "grow or shrink as a policy learns, and the time and memory with them.",
    ]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) or value >= 100 else f"{value:.1f}"
