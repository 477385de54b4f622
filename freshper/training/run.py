"""Drives a training loop through its iterations: resuming, evaluating, logging, saving and stopping."""

import gc
import logging
import sys
import time
from contextlib import nullcontext
from typing import NoReturn

import torch
from rich.progress import track

from freshper.alarms import keep_warning, read_warnings, warn_if_stalled
from freshper.async_rollout.pool import SamplerLost, SamplerPool
from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.learner.storage import save_model
from freshper.policy.source import ModelSource
from freshper.rollout.chat import Chat
from freshper.runs import provenance
from freshper.runs.folder import MetricsRow, RunFolder
from freshper.runs.model_files import model_fingerprint
from freshper.runs.needs import check_needs
from freshper.runs.start_weights import setup_folder
from freshper.training import checkpoints, schedule
from freshper.training.building import start_process
from freshper.training.kept_weights import drop_superseded, keep_weights, name_the_best
from freshper.training.loop import TrainingLoop
from freshper.training.notice import STOPPED, noting_sigterm
from freshper.training.part_state import check_saveable
from freshper.training.promises import ClassState, check_resumable, check_start_repeats
from freshper.training.prompt_check import check_prompts
from freshper.training.samples import save_samples
from freshper.training.tracking import tracking
from freshper.training.verbs import checked_gap
from freshper.training.warm_start import start_weights

log = logging.getLogger(__name__)


def run(spec: RunSpec, folder: RunFolder, fingerprints: dict[str, str], began: float) -> None:
    """`began` is the monotonic time at which this attempt started."""
    ranks = start_process(spec)
    provenance.check_same_code(spec, ranks.broadcast(provenance.own_code(spec)))
    # The main process makes them, since transformers saves a model on no other rank.
    weights = ranks.broadcast(start_weights(spec, fingerprints) if ranks.is_main_process else None)
    source = ModelSource(weights, spec.image_side)
    if ranks.is_main_process:
        _note_earlier_warnings(spec, folder)
        if folder.saved():
            check_resumable(folder)
            log.info("Found the checkpoint %s. Starting the engines, to resume from it.", folder.saved()[0])
        else:
            check_start_repeats(spec)
            check_prompts(spec, source, fingerprints)
        fingerprints = fingerprints | {"model": model_fingerprint(source.folder)}
        inputs = provenance.check_inputs(folder, spec, fingerprints)
    samplers = SamplerPool(spec, ranks) if spec.samplers else None
    with samplers.running(source.folder) if samplers else nullcontext():
        loop = TrainingLoop(spec, source, ranks, samplers)
        rows = checkpoints.resume(loop, folder)
        started = _begin(loop, rows, folder, began)
        if ranks.is_main_process:
            gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
            provenance.record(folder, spec, inputs, loop.counts.iteration, ranks.size, gpus)
        try:
            _train(loop, rows, folder, started)
        finally:
            gc.unfreeze()


def _note_earlier_warnings(spec: RunSpec, folder: RunFolder) -> None:
    """What planning and the study's download and warm start said of this run belongs in its report."""
    check_needs([spec])
    if folder.study:
        for message in read_warnings(folder.study / "setups" / setup_folder(spec).name):
            keep_warning(folder.path, message)


def _begin(loop: TrainingLoop, rows: list[MetricsRow], folder: RunFolder, began: float) -> float:
    """Returns the moment at which the run would have started, had it never stopped."""
    loop.engines.sync_weights()
    if loop.samplers:
        loop.samplers.wait_until_ready()
    ready = {"time_startup": time.monotonic() - began}
    started = time.monotonic() - (rows[-1]["time_total"] if rows else 0)
    if not rows:
        _add_row(loop, rows, folder, ready, started)
        keep_weights(loop, rows, folder)
    elif "eval_success" not in rows[-1]:  # after an extension or a lost sampler, an evaluation may be due
        rows[-1] |= _evaluation(loop, folder)
        keep_weights(loop, rows, folder)
    return started


def _train(loop: TrainingLoop, rows: list[MetricsRow], folder: RunFolder, started: float) -> None:
    spec, ranks, saver = loop.spec, loop.ranks, checkpoints.Saver(loop, folder)
    notice = (
        loop.samplers.noting_sigterm()
        if loop.samplers
        else noting_sigterm(loop.engines.collector, folder, saver.wait)
    )
    class_state = ClassState(loop.parts)
    with notice as asked_to_stop, tracking(spec, folder, rows, ranks.is_main_process) as record:
        remaining = range(loop.counts.iteration + 1, spec.iterations + 1)
        hidden = not (ranks.is_main_process and sys.stdout.isatty())
        for iteration in track(remaining, f"{spec.env} {spec.method}", disable=hidden, transient=True):
            try:
                _add_row(loop, rows, folder, loop.iterate(), started)
            except SamplerLost as error:
                _give_up(loop, rows, saver, error, asked_to_stop.is_set())
            if iteration == remaining.start:
                # All is now loaded and compiled. A garbage collection that walked it would stall the GPU.
                gc.freeze()
            record(rows[-1])
            if ranks.is_main_process:
                warn_if_stalled(rows, spec.label.metric)
                class_state.warn_of_changes()
            keep_weights(loop, rows, folder)
            if iteration == 1 and ranks.is_main_process:  # rather than at the first checkpoint, hours later
                check_saveable(loop.parts._asdict())
            stopping, due = (any(ranks.gather([wish])) for wish in (asked_to_stop.is_set(), saver.is_due()))
            if iteration < spec.iterations and (stopping or due):
                with loop.engines.meter("checkpoint"):
                    saver.wait()
                    if ranks.is_main_process:
                        drop_superseded(spec, rows, folder, [int(path.name) for path in folder.saved()])
                    saver.start(rows)
                if stopping:
                    saver.wait()
                    ranks.wait()
                    _stop(iteration)
        _finish(loop, rows, folder, saver)


def _stop(iteration: int) -> NoReturn:
    log.info("Stopped after iteration %d. The same command resumes.", iteration)
    raise SystemExit(STOPPED)


def _give_up(
    loop: TrainingLoop, rows: list[MetricsRow], saver: checkpoints.Saver, error: SamplerLost, on_notice: bool
) -> NoReturn:
    saver.wait()
    if iteration := loop.counts.iteration:
        saver.start(rows)
        saver.wait()
    if any(loop.ranks.gather([on_notice])):
        _stop(iteration)
    saved = f" The run was saved after iteration {iteration}, and the same command resumes it."
    raise UserError(f"{error}{saved if iteration else ''}") from None


def _finish(loop: TrainingLoop, rows: list[MetricsRow], folder: RunFolder, saver: checkpoints.Saver) -> None:
    spec, ranks = loop.spec, loop.ranks
    if spec.lr_schedule == "constant" and not ranks.broadcast(loop.parts.method.run.length_was_read):
        saver.start(rows)  # from which the run can be extended
    elif ranks.is_main_process:
        checkpoints.discard_last(folder, spec.iterations)
    saver.wait()
    rows[-1] |= saver.timing
    if ranks.is_main_process:
        folder.rewrite_metrics(rows)  # flushed to disk before the policy marks the run as whole
        if bins := loop.by_age.rows():
            folder.write_staleness(bins)
        name_the_best(spec, rows, folder)
    save_model(loop.engines.learner, loop.engines.source.folder, folder.policy)
    if ranks.is_main_process:
        drop_superseded(spec, rows, folder, saved=[])
    ranks.wait()
    loop.engines.close()


def _add_row(
    loop: TrainingLoop, rows: list[MetricsRow], folder: RunFolder, metrics: MetricsRow, started: float
) -> None:
    """If a sampler is lost in the evaluation, the row stands without it, and resuming makes up for that."""
    rows.append(row := loop.counts.row() | metrics)
    try:
        row |= _evaluation(loop, folder)
    except SamplerLost:
        row |= _readings(loop, started)
        raise
    row |= _readings(loop, started)


def _readings(loop: TrainingLoop, started: float) -> MetricsRow:
    row = loop.engines.meter.read() | (loop.samplers.read() if loop.samplers else {})
    return row | {"time_total": time.monotonic() - started}


def _evaluation(loop: TrainingLoop, folder: RunFolder) -> MetricsRow:
    """Empty unless one is due."""
    spec, iteration = loop.spec, loop.counts.iteration
    if iteration != schedule.next_evaluation(spec, iteration):
        return {}
    row, episodes = loop.evaluate()
    if iteration == 0 and spec.eval_temperature is None:  # there is no fresh batch yet
        few = episodes[: spec.batch_size]
        row["logprob_gap"] = checked_gap(few, loop.engines.learner.score(few), spec, iteration)
    log.info(
        "iteration %d of %d: %s success %.3f, score %.3f",
        *(iteration, spec.iterations, spec.eval_split, row["eval_success"], row["eval_score"]),
    )
    if loop.ranks.is_main_process and iteration in (0, spec.iterations):
        shown, chat = episodes[:: spec.eval_samples], Chat.for_run(spec, loop.engines.source)
        save_samples(shown, chat, folder.episodes, "final" if iteration else "start")
    return row
