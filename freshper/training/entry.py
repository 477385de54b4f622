"""From a spec and a folder to a finished run. The quick checks come before torch is imported."""

import logging
import os
import time
from contextlib import nullcontext
from importlib.util import find_spec

from freshper.config.spec import RunSpec
from freshper.envs import env_factory
from freshper.envs.questions import Questions
from freshper.errors import UserError
from freshper.own_code import code_fingerprint
from freshper.process import is_first_rank
from freshper.runs import provenance
from freshper.runs.continuing import carry_over, check_spec
from freshper.runs.folder import RunFolder
from freshper.training.devices import claim_device
from freshper.training.samplers.placement import split_ranks

log = logging.getLogger(__name__)
INSTALL = "Install freshper with its {0} extra; in a clone, `pip install '.[{0}]'`."
_CURE = "Choose another --out, or delete the folder to start again."


def train(spec: RunSpec, folder: RunFolder) -> None:
    """Start, resume or confirm the run."""
    began = time.monotonic()
    _refuse_foreign_files(folder)
    is_main_process = is_first_rank()
    if is_main_process:
        check_spec(folder, spec, _CURE)
    if folder.is_finished() and RunSpec.read(folder.spec_file).iterations == spec.iterations:
        log.info("%s is already finished.", folder.path)
        return
    with folder.claimed() if is_main_process else nullcontext(), folder.noting_errors(is_main_process):
        # The policy is published after the last iteration, so with it only the result is left to write.
        trained = folder.policy.exists() and RunSpec.read(folder.spec_file).iterations == spec.iterations
        if is_main_process:
            carry_over(folder, spec)
        if not trained and (sampler := split_ranks(spec)) is not None:
            from freshper.training.samplers.parent import keep_sampler

            keep_sampler(sampler)
        elif not trained:
            if is_main_process:
                if not folder.saved():  # an earlier attempt left nothing to resume
                    folder.metrics_file.unlink(missing_ok=True)
                folder.freeze(spec)
            claim_device(spec.device)
            check_engines(spec)
            fingerprints = prepare_data(spec)
            if provenance.check_inputs(folder, spec, fingerprints).accepted and not spec.accept_code_change:
                spec = spec.model_copy(update={"accept_code_change": "accepted at an earlier start"})
            from freshper.training.run import run

            run(spec, folder, fingerprints, began)
        if is_main_process:
            folder.write_result(spec.iterations)


def _refuse_foreign_files(folder: RunFolder) -> None:
    """A run replaces and prunes files under its own names, so those must be its own."""
    own = (
        folder.metrics_file,
        folder.result_file,
        folder.staleness_file,
        folder.checkpoints,
        folder.policy,
        folder.kept_policies,
        folder.episodes,
        folder.tensorboard,
    )
    if not folder.spec_file.exists() and (found := [path.name for path in own if path.exists()]):
        raise UserError(
            f"{folder.path} is no run's folder, yet has {', '.join(found)}. Choose another --out."
        )


def prepare_data(spec: RunSpec) -> dict[str, str]:
    env = env_factory(spec)()
    fingerprints = env.prepare() | code_fingerprint(type(env))
    for name in spec.test_sets:
        tested = env_factory(spec, name)()
        fingerprints |= {f"{part} of {name}": value for part, value in tested.prepare().items()}
        if isinstance(env, Questions) and isinstance(tested, Questions):
            trained = {problem.identity for problem in env.problems("train")}
            if leaks := [problem.place for problem in tested.problems("test") if problem.identity in trained]:
                log.warning(
                    "Warning: test_sets.%s: %d of its problems are trained on, such as %s.",
                    name,
                    len(leaks),
                    leaks[0],
                )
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
