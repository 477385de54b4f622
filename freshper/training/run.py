"""Drives a loop through its iterations: resuming, evaluating, logging, saving and stopping."""

import logging
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from rich.progress import track

from freshper.config.spec import RunSpec
from freshper.learner.storage import save_model
from freshper.policy.source import ModelSource
from freshper.runs import provenance
from freshper.runs.folder import MetricsRow, RunFolder
from freshper.training import checkpoints, schedule
from freshper.training.building import start_process
from freshper.training.evaluation import summarise
from freshper.training.loop import TrainingLoop
from freshper.training.part_state import check_saveable
from freshper.training.samples import save_samples
from freshper.training.tracking import tracking
from freshper.training.verbs import checked_gap
from freshper.training.warm_start import start_weights

log = logging.getLogger(__name__)


def run(spec: RunSpec, folder: RunFolder, fingerprints: dict[str, str], began: float) -> None:
    """`began` is the monotonic time at which this attempt started."""
    ranks = start_process(spec)
    # The leader makes them, since transformers saves a model on no other rank.
    weights = ranks.broadcast(start_weights(spec, fingerprints) if ranks.is_main_process else None)
    source = ModelSource(weights, spec.image_side)
    if ranks.is_main_process:
        fingerprints = fingerprints | {"model": provenance.model_fingerprint(source.folder)}
        fingerprints = provenance.check_inputs(folder, fingerprints)
    loop = TrainingLoop(spec, source, ranks)
    rows = checkpoints.resume(loop, folder)
    loop.engines.sync_weights()
    ready = {"time_startup": time.monotonic() - began}
    started = time.monotonic() - (rows[-1]["time_total"] if rows else 0)
    rows = rows or [_row(loop, folder, ready, started)]
    if ranks.is_main_process:
        gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
        provenance.record(folder, spec, fingerprints, loop.counts.iteration, ranks.size, gpus)

    remaining = range(loop.counts.iteration + 1, spec.iterations + 1)
    saver = checkpoints.Saver(loop, folder)
    hidden = not (ranks.is_main_process and sys.stdout.isatty())
    with _noting_sigterm() as asked_to_stop, tracking(spec, folder, rows, ranks.is_main_process) as record:
        for iteration in track(remaining, f"{spec.env} {spec.method}", disable=hidden, transient=True):
            rows.append(_row(loop, folder, loop.iterate(), started))
            record(rows[-1])
            if iteration == 1 and ranks.is_main_process:  # rather than at the first checkpoint, hours later
                check_saveable(loop.parts._asdict())
            stopping, due = (any(ranks.gather([wish])) for wish in (asked_to_stop.is_set(), saver.is_due()))
            if iteration < spec.iterations and (stopping or due):
                with loop.engines.meter("checkpoint"):
                    saver.start(rows)
                if stopping:
                    saver.wait()
                    ranks.wait()
                    log.info("Stopped after iteration %d. The same command resumes.", iteration)
                    raise SystemExit(128 + signal.SIGTERM)
        saver.wait()
        rows[-1] |= saver.timing
        if ranks.is_main_process:
            folder.rewrite_metrics(rows)  # flushed to disk before the policy marks the run as whole
            if bins := loop.by_age.rows():
                folder.write_staleness(bins)
        save_model(loop.engines.learner, source.folder, folder.policy)
        ranks.wait()
        loop.engines.collector.sampler.close()
        ranks.leave()


def _row(loop: TrainingLoop, folder: RunFolder, metrics: MetricsRow, started: float) -> MetricsRow:
    spec, iteration = loop.spec, loop.counts.iteration
    row = loop.counts.row() | metrics
    if iteration == schedule.next_evaluation(spec, iteration):
        episodes = loop.evaluate()
        row |= {f"eval_{name}": value for name, value in summarise(episodes).items()}
        if iteration == 0:  # there is no fresh batch yet
            few = episodes[: spec.batch_size]
            row["logprob_gap"] = checked_gap(few, loop.engines.learner.score(few), spec, iteration)
        log.info(
            "iteration %d of %d: %s success %.3f, score %.3f",
            *(iteration, spec.iterations, spec.eval_split, row["eval_success"], row["eval_score"]),
        )
        if loop.ranks.is_main_process and iteration in (0, spec.iterations):
            save_samples(
                episodes, loop.engines.collector.chat, folder.episodes, "final" if iteration else "start"
            )
    return row | loop.engines.meter.read() | {"time_total": time.monotonic() - started}


@contextmanager
def _noting_sigterm() -> Iterator[threading.Event]:
    noted = threading.Event()
    before = signal.signal(signal.SIGTERM, lambda *_: noted.set())
    try:
        yield noted
    finally:
        signal.signal(signal.SIGTERM, before)
