"""One model's trial: the `paper` run of its setting, cut down to three iterations on this node."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from freshper.config.changes import EXECUTION_KEYS
from freshper.config.resolve import resolve, revise
from freshper.config.spec import RunSpec
from freshper.config.study import Study
from freshper.errors import UserError, unknown
from freshper.preflight.node_check.models import MODELS, Model
from freshper.preflight.node_check.workload import ScoresLast, Workload, WorkloadRules
from freshper.workflow import as_typed
from freshper.workflow.jobs import Job
from freshper.workflow.site import Site, profile
from freshper.workflow.sizing import Sizing

_USERS_KEYS = EXECUTION_KEYS - {"device", "samplers", "env_threads"}
_USERS_KEYS |= {"batch_size", "context", "dtype", "max_logprob_gap"}
_STEP = 0.02
"""Adam's first step, as a share of a typical weight. It must put stale weights far past max_logprob_gap."""
_SHORT = {
    "iterations": 3,  # the second samples from trained weights, and the third follows a resume
    "stop_after": 2,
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
    """How many the model's job gets, on all of their nodes."""

    @classmethod
    def plan(cls, name: str, gpus: int, small: bool, keys: Mapping[str, Any]) -> Self:
        """Each rank gets the share of a batch that it has in the study."""
        model = MODELS[name].shrunk() if small else MODELS[name]
        paper = resolve(model.setting, f"{ScoresLast.__module__}:{ScoresLast.__name__}", "paper")
        job = _job(paper)
        ranks, job_gpus = min(gpus, job.ranks_per_node), job.nodes * job.ranks_per_node
        groups = 1 if small else math.ceil(paper.batch_size / paper.group_size / job_gpus)
        sizes = {
            "batch_size": ranks * groups * paper.group_size,
            "eval_episodes": ranks,
            "learning_rate": _STEP / math.sqrt(model.text["hidden_size"]),
        }
        spec = revise(paper, _SHORT | sizes | (_SMALL if small else {}) | _allowed(keys))
        picture_side = 0 if not model.vision else 56 if small else 224
        workload = {
            "environment": f"{Workload.__module__}:{Workload.__name__}",
            "rules": WorkloadRules.filling(spec.context, spec.reply_tokens, picture_side).model_dump(),
        }
        return cls(name, model, spec.model_copy(update=workload), ranks, job_gpus)


def _job(paper: RunSpec) -> Job:
    sizing = Sizing(Study.load("paper"), as_typed.job_keys(profile() / "cluster.yaml"), Site())
    return sizing.job("train", Path(), paper)


def _allowed(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Any other key could make the check pass without having tested anything."""
    for key in keys.keys() - _USERS_KEYS:
        raise UserError(f"check-node: {unknown('key', key, _USERS_KEYS)}")
    return dict(keys)
