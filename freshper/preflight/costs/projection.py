"""From the seconds and bytes that a rehearsal's runs measured to those of full-length runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from freshper.config.spec import RunSpec
from freshper.preflight.costs.bounds import checkpoint_width, count_parameters, stored_episodes
from freshper.runs.folder import MetricsRow, RunFolder
from freshper.tuning.fairness import arms_share
from freshper.workflow.jobs import Job

_PHASES = ("collect", "score", "update", "replay", "sync", "learner_idle")
# In these a rehearsal's run differs from the run that it stands for by design.
_PLANNED = {"iterations", "eval_every"}


@dataclass(frozen=True)
class Measured:
    spec: RunSpec
    job: Job
    rows: list[MetricsRow]
    policy: Path

    def values(self, key: str) -> list[float]:
        return [row[key] for row in self.rows if key in row]

    def most(self, key: str) -> float:
        """0 for what did not happen, such as a save in a run of one iteration."""
        return max(self.values(key), default=0.0)


def measured_runs(study_folder: Path) -> list[Measured]:
    runs = [RunFolder(path.parent) for path in sorted(study_folder.glob("runs/*/*/*/result.json"))]
    return [Measured(RunSpec.read(r.spec_file), Job.frozen(r.path), r.metrics(), r.policy) for r in runs]


@dataclass(frozen=True)
class Projected:
    """One run of the whole study, at the pace of the rehearsal's run that is most like it."""

    spec: RunSpec
    like: Measured

    @property
    def iteration_seconds(self) -> float:
        return fmean(sum(row.get(f"time_{phase}", 0) for phase in _PHASES) for row in self.like.rows[1:])

    @property
    def hours(self) -> float:
        spec, like = self.spec, self.like
        *ordinary, last = like.values("time_evaluate")
        evaluating = math.ceil(spec.iterations / spec.eval_every) * fmean(ordinary) + last
        working = spec.iterations * self.iteration_seconds + evaluating
        saves = max(
            (spec.iterations - 1) // spec.checkpoint_every if spec.checkpoint_every else 0,
            working // (60 * spec.checkpoint_minutes) if spec.checkpoint_minutes else 0,
        )
        return (like.most("time_startup") + working + saves * like.most("time_checkpoint")) / 3600

    @property
    def notice_seconds(self) -> float:
        """From a signal at the worst moment to a whole checkpoint."""
        return self.iteration_seconds + self.like.values("time_evaluate")[0] + self.like.most("time_save")

    @property
    def buffer_gb(self) -> float:
        """When it is at its fullest."""
        held = stored_episodes(self.like.spec)
        return self.like.most("memory_buffer_gb") * stored_episodes(self.spec) / held if held else 0.0

    @property
    def memory_gb(self) -> float:
        like = self.like
        samplers = min(like.spec.samplers, like.job.ranks_per_node) * like.most("memory_sampler_gb")
        return like.most("memory_node_gb") + samplers + self.buffer_gb

    @property
    def policy_gb(self) -> float:
        return sum(path.stat().st_size for path in self.like.policy.iterdir()) / 1e9

    @property
    def checkpoint_gb(self) -> float:
        return count_parameters(self.like.policy) * checkpoint_width(self.spec) / 1e9 + self.buffer_gb

    @property
    def other_keys(self) -> set[str]:
        """Those in which the rehearsal was not the study."""
        keys = (change.partition(":")[0] for change in self.spec.changes_from(self.like.spec))
        shared = filter(arms_share(self.spec, self.like.spec).key, keys)
        changed = {key.removeprefix("rules.").partition(".")[0] for key in shared}
        return (changed | ({"device"} if self.spec.device != self.like.spec.device else set())) - _PLANNED


def project(spec: RunSpec, measured: Sequence[Measured]) -> Projected | None:
    """By a run of the same setting and method or, failing that, with as many updates in an iteration."""
    alike = [run for run in measured if run.spec.env == spec.env and _same_updates(run.spec, spec)]
    return Projected(spec, max(alike, key=lambda run: run.spec.method == spec.method)) if alike else None


def _same_updates(one: RunSpec, other: RunSpec) -> bool:
    updates = one.part_keys.get("replay_updates")
    return one.method == other.method or (
        updates is not None and updates == other.part_keys.get("replay_updates")
    )
