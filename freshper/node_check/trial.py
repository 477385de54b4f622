"""One model's trial: the `paper` run of its setting, cut down to two iterations on this node."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from freshper.config import project, yaml_files
from freshper.config.resolve import resolve, revise
from freshper.config.spec import RunSpec
from freshper.node_check.models import MODELS, Model
from freshper.node_check.workload import Workload, WorkloadRules
from freshper.schema import validate
from freshper.workflow.jobs import Cluster, Job

_CLUSTER = Path("workflow/profiles/slurm/cluster.yaml")
_STEP = 0.05
"""Adam's first step, as a share of a typical weight. It must put stale weights far past max_logprob_gap."""
_SHORT = {
    "iterations": 2,  # only the second samples from weights that were trained, after a sleep
    "replay_updates": 1,
    "warmup_iterations": 1,
    "reply_tokens": 64,
    "final_eval": "sample",
    "checkpoint_every": None,
    "checkpoint_minutes": None,
    "warm_start": None,
    "trackers": [],
}
_SMALL = {"device": "auto", "context": 512, "reply_tokens": 16, "kv_cache_gb": 0.25}


@dataclass(frozen=True)
class Trial:
    name: str
    model: Model
    spec: RunSpec
    ranks: int
    job_gpus: int
    """How many the model's jobs get, on all of their nodes."""

    @classmethod
    def plan(cls, name: str, gpus: int, small: bool, keys: Mapping[str, Any]) -> Self:
        """Each rank gets the share of a batch that it has in the study."""
        model = MODELS[name].shrunk() if small else MODELS[name]
        paper, job = resolve(model.setting, "freshper", "paper"), _job(model.hub_name)
        ranks, job_gpus = min(gpus, job.ranks_per_node), job.nodes * job.ranks_per_node
        groups = 1 if small else math.ceil(paper.batch_size / paper.group_size / job_gpus)
        sizes = {
            "batch_size": ranks * groups * paper.group_size,
            "eval_episodes": ranks,
            "learning_rate": _STEP / math.sqrt(model.text["hidden_size"]),
        }
        spec = revise(paper, _SHORT | sizes | (_SMALL if small else {}) | dict(keys))
        picture_side = 0 if not model.vision else 56 if small else 224
        workload = {
            "environment": f"{Workload.__module__}:{Workload.__name__}",
            "rules": WorkloadRules.filling(spec.context, spec.reply_tokens, picture_side).model_dump(),
        }
        return cls(name, model, spec.model_copy(update=workload), ranks, job_gpus)


def _job(hub_name: str) -> Job:
    file = _CLUSTER if _CLUSTER.exists() else project.SHIPPED / _CLUSTER
    cluster = validate(Cluster, yaml_files.read_mapping(file).get("cluster", {}), file)
    return validate(Job, cluster.every_job | cluster.by_model.get(hub_name, {}), file)
