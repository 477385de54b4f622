"""Upper bounds on the disk and the GPU-hours that a study takes."""

import math
import re
import shutil
from functools import cache
from pathlib import Path

from safetensors import safe_open

from freshper.config.spec import MINIATURE, RunSpec
from freshper.errors import UserError
from freshper.runs.folder import RunFolder
from freshper.runs.model_files import locate
from freshper.runs.start_weights import needs_warm_start
from freshper.workflow.plan import Plan

_MINIATURE_PARAMETERS = 500_000
CHECKPOINTS = 3  # two kept, and one being written
STATE_WIDTH = 12  # a float32 weight and Adam's two moments
_BYTES_PER_TOKEN, _BYTES_PER_SAMPLED_TOKEN = 5, 24


def estimate(plan: Plan, at_once: int, attempts: int) -> str:
    left = {folder: spec for folder, spec in plan.runs.items() if not RunFolder(folder).result_file.exists()}
    lines = [f"Runs: {len(plan.runs)}, of which {len(left)} are still to finish."]
    if unsized := sorted({spec.model for spec in left.values() if _parameters(spec.model) is None}):
        lines.append(f"Disk: unknown until {', '.join(unsized)} can be read.")
    else:
        kept = sum(map(_policy_bytes, left.values()))
        passing = sum(sorted(map(_checkpoint_bytes, left.values()), reverse=True)[:at_once])
        lines.append(
            f"Disk: {kept / 1e9:,.2f} GB of final policies, and at most {passing / 1e9:,.1f} GB of "
            f"checkpoints while {min(at_once, len(left))} runs train at once. Pictures and downloads come "
            f"on top. {shutil.disk_usage('.').free / 1e9:,.0f} GB are free here."
        )
    warm_starts = [folder for folder, spec in plan.setups.items() if left and needs_warm_start(spec)]
    hours = sum(job.nodes * job.gpus * job.hours for job in map(plan.jobs.get, [*left, *warm_starts]) if job)
    lines.append(
        f"GPU-hours: at most {hours:,.0f} if every run ends within its time limit, "
        f"and at most {hours * attempts:,.0f} with all {attempts} attempts."
    )
    if hours and not plan.study.grid.rehearses:
        lines.append("Those are only bounds. A rehearsal measures the cost: see docs/rehearsal.md.")
    return "\n".join(lines)


def _policy_bytes(spec: RunSpec) -> int:
    return (_parameters(spec.model) or 0) * _weight_width(spec)


def _weight_width(spec: RunSpec) -> int:
    return 2 if spec.learner == "deepspeed" and spec.dtype == "bfloat16" else 4


def checkpoint_width(spec: RunSpec) -> int:
    """Bytes for each parameter, with the weights of the batches in flight."""
    return STATE_WIDTH + spec.lag * _weight_width(spec)


def stored_episodes(spec: RunSpec) -> int:
    """At the end of the run, as far as the method's keys tell."""
    room = spec.part_keys.get("capacity") or spec.part_keys.get("window", 0) * spec.batch_size
    return min(room, spec.iterations * spec.batch_size)


def _checkpoint_bytes(spec: RunSpec) -> int:
    sampled = min(spec.context, spec.reply_tokens * spec.rules["max_turns"])
    buffer = stored_episodes(spec) * (spec.context * _BYTES_PER_TOKEN + sampled * _BYTES_PER_SAMPLED_TOKEN)
    return CHECKPOINTS * ((_parameters(spec.model) or 0) * checkpoint_width(spec) + buffer)


@cache
def _parameters(model: str) -> int | None:
    """Counted in the model's files or, failing those, read off a name such as Qwen2.5-7B."""
    if model == MINIATURE:
        return _MINIATURE_PARAMETERS
    try:
        return count_parameters(locate(model))
    except UserError:  # the doctor has reported it already
        size = re.search(r"-([\d.]+)([MB])\b", model)
        return round(float(size[1]) * {"M": 1e6, "B": 1e9}[size[2]]) if size else None


def count_parameters(folder: Path) -> int:
    shards = [safe_open(path, "np") for path in folder.glob("*.safetensors")]
    return sum(math.prod(shard.get_slice(key).get_shape()) for shard in shards for key in shard.keys())  # noqa: SIM118
