"""A rehearsal's cost report: `cost.md` to read, and `cost.csv`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from freshper.config.study import Study
from freshper.errors import UserError
from freshper.io import write_text
from freshper.preflight.costs.bounds import CHECKPOINTS
from freshper.preflight.costs.projection import Projected, measured_runs, project
from freshper.report.tables.markup import Section, Table, as_markdown, as_text
from freshper.results.csv_files import write_csv

FORMAT = 1
FILES = ("cost.md", "cost.csv")
MARGIN = 1.5  # of a suggested job size over the projection

_COST = {"Runs": "runs", "s/iteration": "iteration_seconds", "Longest run, h": "longest_hours"}
_COST |= {"GPU-hours": "gpu_hours", "CPU-hours": "cpu_hours"}
_COST |= {"Policies, GB": "policies_gb", "Checkpoint, GB": "checkpoint_gb"}
_SIZES = {key: key for key in ("nodes", "gpus", "cpus")} | {"GPU peak, GB": "gpu_peak_gb"}
_SIZES |= {"Node peak, GB": "node_peak_gb"} | {key: key for key in ("memory_gb", "hours", "notice_seconds")}


def write_costs(rehearsal: Path, study: Study) -> str:
    """Write the report into the rehearsal's folder, and return it as text."""
    measured, by_env, unmeasured = measured_runs(rehearsal), defaultdict(list), Counter[str]()
    for spec in study.runs().values():
        if run := project(spec, measured):
            by_env[spec.env].append(run)
        else:
            unmeasured[spec.env] += 1
    if not by_env:
        raise UserError(
            f"{rehearsal} has no finished run of a setting and method of {study.grid.name}. "
            f"See `freshper status {rehearsal}`."
        )
    figures = {env: _figures(runs) for env, runs in by_env.items()}
    runs = [run for runs in by_env.values() for run in runs]
    name, basis = study.grid.name, f"projected from {len(measured)} runs of {rehearsal.resolve().name}"
    notes = [*_warnings(name, runs, unmeasured), *_totals(runs, list(figures.values()))]
    advice = (
        f"nodes, gpus and cpus are the rehearsal's. The last three columns are job keys for cluster.yaml: "
        f"{MARGIN} times the projection, with the buffer full. A run that outlasts its hours resumes."
    )
    tables = [
        _table(f"The cost of {name}", Section("Each setting's runs", basis, []), _COST, figures, notes),
        _table(
            f"Job sizes for {name}",
            Section("Each setting's largest run", basis, []),
            _SIZES,
            figures,
            [advice],
        ),
    ]
    write_text(rehearsal / "cost.md", "\n".join(map(as_markdown, tables)))
    rows = [
        {"format": FORMAT, "env": env} | {k: round(v, 4) for k, v in one.items()}
        for env, one in figures.items()
    ]
    write_csv(rehearsal / "cost.csv", rows)
    return "\n\n".join(map(as_text, tables))


def _figures(runs: Sequence[Projected]) -> dict[str, float]:
    job, longest = runs[0].like.job, max(run.hours for run in runs)
    return {
        "runs": len(runs),
        "iteration_seconds": max(run.iteration_seconds for run in runs),
        "longest_hours": longest,
        "gpu_hours": sum(run.hours * run.like.job.nodes * run.like.job.gpus for run in runs),
        "cpu_hours": sum(run.hours * run.like.job.nodes * run.like.job.cpus for run in runs),
        "policies_gb": sum(run.policy_gb for run in runs),
        "checkpoint_gb": max(run.checkpoint_gb for run in runs),
        "nodes": job.nodes,
        "gpus": job.gpus,
        "cpus": job.cpus,
        "gpu_peak_gb": max(run.like.most("memory_gpu_used_gb") for run in runs),
        "node_peak_gb": max(run.like.most("memory_node_gb") for run in runs),
        "memory_gb": math.ceil(MARGIN * max(run.memory_gb for run in runs)),
        "hours": math.ceil(MARGIN * longest),
        "notice_seconds": math.ceil(MARGIN * max(run.notice_seconds for run in runs)),
    }


def _table(
    caption: str,
    section: Section,
    columns: dict[str, str],
    figures: dict[str, dict[str, float]],
    notes: list[str],
) -> Table:
    for env, one in figures.items():
        section.rows.append([env, *(_number(one[key]) for key in columns.values())])
    return Table(caption, ["Setting", *columns], [section], notes, [])


def _number(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) or value >= 100 else f"{value:.1f}"


def _warnings(name: str, runs: Sequence[Projected], unmeasured: Counter[str]) -> Iterator[str]:
    if keys := sorted(set().union(*(run.other_keys for run in runs))):
        yield (
            f"This is not the cost of {name} itself, but that of as many and as long runs with this "
            f"rehearsal's values of {', '.join(keys)}."
        )
    if unmeasured:
        listing = ", ".join(f"{count} of {env}" for env, count in unmeasured.items())
        yield f"Left out, since the rehearsal has no finished run like them: {listing}."


def _totals(runs: Sequence[Projected], settings: Sequence[dict[str, float]]) -> Iterator[str]:
    def total(key: str) -> str:
        return _number(sum(one[key] for one in settings))

    largest = _number(CHECKPOINTS * max(run.checkpoint_gb for run in runs))
    yield f"In all: {total('runs')} runs, {total('gpu_hours')} GPU-hours and {total('cpu_hours')} CPU-hours."
    yield (
        f"Disk: {total('policies_gb')} GB of final policies. While it trains, a run also holds up to "
        f"{CHECKPOINTS} checkpoints, or {largest} GB for the largest. The rehearsal has already fetched the "
        "models and the data."
    )
    yield (
        "s/iteration is the slowest method's. The pace is that of the first iterations: replies and episodes "
        "grow or shrink as a policy learns, and the time and memory with them."
    )
