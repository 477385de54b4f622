"""From a spec and a folder to a finished run. The quick checks come before torch is imported."""

import logging
import os
import shutil
import time
from contextlib import nullcontext
from importlib.util import find_spec

from freshper.config.spec import RunSpec
from freshper.envs import env_factory
from freshper.errors import UserError
from freshper.runs import provenance
from freshper.runs.folder import RunFolder
from freshper.training.devices import claim_device

log = logging.getLogger(__name__)
INSTALL = "Install freshper with its {0} extra; in a clone, `pip install '.[{0}]'`."
_CURE = (
    "Choose another --out, or delete the folder to start again. "
    "A run cannot be extended, because its learning rate and β follow its planned length."
)


def train(spec: RunSpec, folder: RunFolder) -> None:
    """Start, resume or confirm the run."""
    began = time.monotonic()
    _refuse_foreign_files(folder)
    is_main_process = os.environ.get("RANK", "0") == "0"
    if is_main_process:
        folder.check(spec, _CURE)
    if folder.result_file.exists():
        log.info("%s is already finished.", folder.path)
        return
    with folder.claimed() if is_main_process else nullcontext(), folder.noting_errors(is_main_process):
        # The policy is published after the last iteration, so with it only the result is left to write.
        if not folder.policy.exists():
            if is_main_process:
                if not folder.saved():  # an earlier attempt left nothing to resume
                    folder.metrics_file.unlink(missing_ok=True)
                folder.freeze(spec)
            claim_device(spec.device)
            check_engines(spec)
            fingerprints = prepare_data(spec)
            provenance.check_inputs(folder, fingerprints)
            from freshper.training.run import run

            run(spec, folder, fingerprints, began)
        if is_main_process:
            shutil.rmtree(folder.checkpoints, ignore_errors=True)
            folder.write_result()


def _refuse_foreign_files(folder: RunFolder) -> None:
    """A run replaces and prunes files under its own names, so those must be its own."""
    own = (
        folder.metrics_file,
        folder.result_file,
        folder.staleness_file,
        folder.checkpoints,
        folder.policy,
        folder.episodes,
        folder.tensorboard,
    )
    if not folder.spec_file.exists() and (found := [path.name for path in own if path.exists()]):
        raise UserError(
            f"{folder.path} is no run's folder, yet has {', '.join(found)}. Choose another --out."
        )


def prepare_data(spec: RunSpec) -> dict[str, str]:
    env = env_factory(spec)()
    fingerprints = env.prepare() | provenance.code_fingerprint(type(env))
    if spec.warm_start or spec.eval_split == "validation":
        env.reset(0, "validation")  # sets those problems aside before any is trained on
    return fingerprints


def check_engines(spec: RunSpec) -> None:
    for key, engine, fallback in (("learner", "deepspeed", "torch"), ("sampler", "vllm", "transformers")):
        if getattr(spec, key) == engine and find_spec(engine) is None:
            raise UserError(f"{key}: {engine} is missing. {INSTALL.format('gpu')} Or set {key}={fallback}.")
    for tracker in spec.trackers:
        if find_spec(tracker) is None:
            raise UserError(f"trackers: {tracker} is missing. {INSTALL.format(tracker)}")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 and spec.learner != "deepspeed":
        raise UserError("learner: several ranks need learner=deepspeed. Set it, or start one process.")
