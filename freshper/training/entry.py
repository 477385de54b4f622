"""From a spec and a folder to a finished run. The quick checks come before torch is imported."""

import logging
import os
import shutil
import time
from contextlib import nullcontext
from importlib.util import find_spec

from freshper.alarms import keeping_warnings
from freshper.async_rollout.placement import split_ranks
from freshper.config.spec import RunSpec
from freshper.envs import env_factory
from freshper.errors import UserError
from freshper.process import is_first_rank
from freshper.runs import inputs, provenance
from freshper.runs.continuing import Review, carry_over, set_aside
from freshper.runs.folder import RunFolder
from freshper.runs.identity import Identity
from freshper.training.devices import claim_device
from freshper.training.problems import check_problems

log = logging.getLogger(__name__)
INSTALL = "Install freshper with its {0} extra; in a clone, `pip install '.[{0}]'`."


def train(spec: RunSpec, folder: RunFolder, retrain: bool = False) -> None:
    """Start, resume or confirm the run. With `retrain`, one that is out of date is set aside first."""
    began = time.monotonic()
    _refuse_foreign_files(folder)
    is_main_process = is_first_rank()
    if is_main_process and folder.has_results():
        is_a_job = folder.study and not (folder.is_finished() or folder.is_live())
        with folder.noting_errors() if is_a_job else nullcontext():
            _check_stored_run(spec, folder, retrain)
    if folder.is_finished() and RunSpec.read(folder.spec_file).iterations == spec.iterations:
        log.info("%s is already finished.", folder.path)
        return
    with (
        folder.claimed() if is_main_process else nullcontext(),
        folder.noting_errors(is_main_process),
        keeping_warnings(
            folder.path, anew=is_main_process and not (folder.saved() or folder.policy.exists())
        ),
    ):
        # The policy is published after the last iteration, so with it only the result is left to write.
        trained = folder.policy.exists() and RunSpec.read(folder.spec_file).iterations == spec.iterations
        if is_main_process:
            carry_over(folder, spec)
        if not trained and (sampler := split_ranks(spec)) is not None:
            from freshper.async_rollout.parent import keep_sampler

            keep_sampler(sampler)
        elif not trained:
            if is_main_process:
                if not folder.saved():  # an earlier attempt left nothing to resume
                    folder.metrics_file.unlink(missing_ok=True)
                folder.freeze(spec)
            claim_device(spec.device)
            check_engines(spec)
            fingerprints = prepare_data(spec)
            if is_main_process:  # before a warm start is spent on a run that will be refused
                _settle(spec, folder, provenance.present(spec, fingerprints))
            from freshper.training.run import run

            run(spec, folder, fingerprints, began)
        if is_main_process:
            folder.write_result(spec.iterations)


def _check_stored_run(spec: RunSpec, folder: RunFolder, retrain: bool) -> None:
    goes_on = not folder.is_finished()
    try:
        fingerprints = prepare_data(spec) if goes_on or inputs.may_have_changed(spec, [folder]) else {}
    except UserError as error:
        raise UserError(f"{folder.path} cannot be checked against its data: {error}") from None
    now = provenance.present(spec, fingerprints, with_warm_start=goes_on)
    if not (retrain and Review({folder.path: now}).stale):
        _settle(spec, folder, now)
        return
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise UserError(f"--retrain works in one process. Move {folder.path} away, or choose another --out.")
    with folder.claimed():
        kept = set_aside(folder.path, folder.outputs())
        shutil.copy(folder.spec_file, kept)
    log.info("The old run is now in %s.", kept)


def _settle(spec: RunSpec, folder: RunFolder, now: Identity) -> None:
    review = provenance.review(folder, now)
    if review.stale and spec.accept_code_change and review.can_accept(spec.accept_code_change):
        review.accept(spec.accept_code_change)
    elif review.stale:
        raise review.refusal(folder.cures(), spec.accept_code_change)


def _refuse_foreign_files(folder: RunFolder) -> None:
    """A run replaces and prunes files under its own names, so those must be its own."""
    own = (path for path in folder.outputs() if path not in (folder.error_file, folder.warnings_file))
    if not folder.spec_file.exists() and (found := [path.name for path in own if path.exists()]):
        raise UserError(
            f"{folder.path} is no run's folder, yet has {', '.join(found)}. Choose another --out."
        )


def prepare_data(spec: RunSpec) -> dict[str, str]:
    fingerprints = dict(env_factory(spec)().prepare())
    for name in spec.test_sets:
        tested = env_factory(spec, name)()
        fingerprints |= {f"{part} of {name}": value for part, value in tested.prepare().items()}
    check_problems(spec)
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
