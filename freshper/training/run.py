"""Drives a training loop through its iterations: resuming, evaluating, logging, saving and stopping."""

import logging
import sys
import time

import torch
from rich.progress import track

from freshper.config.spec import RunSpec
from freshper.learner.storage import save_model
from freshper.policy.source import ModelSource
from freshper.runs import provenance
from freshper.runs.folder import MetricsRow, RunFolder
from freshper.training import checkpoints, schedule
from freshper.training.building import start_process
from freshper.training.kept_weights import drop_superseded, keep_weights, name_the_best
from freshper.training.loop import TrainingLoop
from freshper.training.notice import STOPPED, noting_sigterm
from freshper.training.part_state import check_saveable
from freshper.training.prompt_check import check_prompts
from freshper.training.samples import save_samples
from freshper.training.tracking import tracking
from freshper.training.verbs import checked_gap
from freshper.training.warm_start import start_weights

log = logging.getLogger(__name__)


def run(spec: RunSpec, folder: RunFolder, fingerprints: dict[str, str], began: float) -> None:
    """`began` is the monotonic time at which this attempt started."""
    ranks = start_process(spec)
    # The main process makes them, since transformers saves a model on no other rank.
    weights = ranks.broadcast(start_weights(spec, fingerprints) if ranks.is_main_process else None)
    source = ModelSource(weights, spec.image_side)
    if ranks.is_main_process:
        if not folder.saved():
            check_prompts(spec, source, fingerprints)
        fingerprints = fingerprints | {"model": provenance.model_fingerprint(source.folder)}
        inputs = provenance.check_inputs(folder, spec, fingerprints)
    loop = TrainingLoop(spec, source, ranks)
    rows = checkpoints.resume(loop, folder)
    loop.engines.sync_weights()
    ready = {"time_startup": time.monotonic() - began}
    started = time.monotonic() - (rows[-1]["time_total"] if rows else 0)
    if not rows:
        rows.append(_row(loop, folder, ready, started))
        keep_weights(loop, rows, folder)
    elif "eval_success" not in rows[-1]:  # in an extended run, an evaluation may be due
        rows[-1] |= _evaluation(loop, folder)
        keep_weights(loop, rows, folder)
    if ranks.is_main_process:
        gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
        provenance.record(folder, spec, inputs, loop.counts.iteration, ranks.size, gpus)

    saver = checkpoints.Saver(loop, folder)
    with (
        noting_sigterm(loop.engines.collector, folder, saver.wait) as asked_to_stop,
        tracking(spec, folder, rows, ranks.is_main_process) as record,
    ):
        remaining = range(loop.counts.iteration + 1, spec.iterations + 1)
        hidden = not (ranks.is_main_process and sys.stdout.isatty())
        for iteration in track(remaining, f"{spec.env} {spec.method}", disable=hidden, transient=True):
            rows.append(_row(loop, folder, loop.iterate(), started))
            record(rows[-1])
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
                    log.info("Stopped after iteration %d. The same command resumes.", iteration)
                    raise SystemExit(STOPPED)
        _finish(loop, rows, folder, saver)


def _finish(loop: TrainingLoop, rows: list[MetricsRow], folder: RunFolder, saver: checkpoints.Saver) -> None:
    spec, ranks = loop.spec, loop.ranks
    if spec.lr_schedule == "constant" and not ranks.broadcast(loop.parts.method.run.length_was_read):
        saver.start(rows)  # from which the run can be extended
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
    loop.engines.collector.sampler.close()
    ranks.leave()


def _row(loop: TrainingLoop, folder: RunFolder, metrics: MetricsRow, started: float) -> MetricsRow:
    row = loop.counts.row() | metrics | _evaluation(loop, folder)
    return row | loop.engines.meter.read() | {"time_total": time.monotonic() - started}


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
        shown = episodes[:: spec.eval_samples]
        save_samples(shown, loop.engines.collector.chat, folder.episodes, "final" if iteration else "start")
    return row
