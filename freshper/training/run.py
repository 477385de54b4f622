"""Drives a trainer through its iterations: resuming, evaluating, logging, saving and stopping."""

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
from freshper.runs.folder import Row, RunFolder
from freshper.training import checkpoints, schedule
from freshper.training.engines import start_process
from freshper.training.evaluation import summarise
from freshper.training.loop import Trainer
from freshper.training.samples import save_samples
from freshper.training.tracking import tracking
from freshper.training.warm_start import start_weights

log = logging.getLogger(__name__)


def run(spec: RunSpec, folder: RunFolder, fingerprints: dict[str, str], began: float) -> None:
    """`began` is the monotonic time at which this attempt started."""
    ranks = start_process(spec)
    # The leader makes them, since transformers saves a model on no other rank.
    weights = ranks.broadcast(start_weights(spec, fingerprints) if ranks.leads else None)
    source = ModelSource(weights, spec.image_side)
    if ranks.leads:
        fingerprints = fingerprints | {"model": provenance.model_fingerprint(source.folder)}
        fingerprints = provenance.check_inputs(folder, fingerprints)
    trainer = Trainer(spec, source, ranks)
    rows = checkpoints.resume(trainer, folder)
    trainer.sync_weights()
    ready = {"time_startup": time.monotonic() - began}
    started = time.monotonic() - (rows[-1]["time_total"] if rows else 0)
    rows = rows or [_row(trainer, folder, ready, started)]
    if ranks.leads:
        gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
        provenance.record(folder, spec, fingerprints, trainer.counts.iteration, ranks.size, gpus)

    remaining = range(trainer.counts.iteration + 1, spec.iterations + 1)
    saver = checkpoints.Saver(trainer, folder)
    hidden = not (ranks.leads and sys.stdout.isatty())
    with _noting_sigterm() as asked_to_stop, tracking(spec, folder, rows, ranks.leads) as record:
        for iteration in track(remaining, f"{spec.env} {spec.method}", disable=hidden, transient=True):
            rows.append(_row(trainer, folder, trainer.iterate(), started))
            record(rows[-1])
            stopping, due = (any(ranks.gather([wish])) for wish in (asked_to_stop.is_set(), saver.is_due()))
            if iteration < spec.iterations and (stopping or due):
                with trainer.meter("checkpoint"):
                    saver.start(rows)
                if stopping:
                    saver.wait()
                    ranks.wait()
                    log.info("Stopped after iteration %d. The same command resumes.", iteration)
                    raise SystemExit(128 + signal.SIGTERM)
        saver.wait()
        rows[-1] |= saver.timing
        if ranks.leads:
            folder.rewrite_metrics(rows)  # flushed to disk before the policy marks the run as whole
            if bins := trainer.reuse.by_age.rows():
                folder.write_staleness(bins)
        save_model(trainer.learner, source.folder, folder.policy)
        ranks.wait()
        trainer.collector.sampler.close()
        ranks.leave()


def _row(trainer: Trainer, folder: RunFolder, metrics: Row, started: float) -> Row:
    spec, iteration = trainer.spec, trainer.counts.iteration
    row = trainer.counts.row() | metrics
    if iteration == schedule.next_evaluation(spec, iteration):
        episodes = trainer.evaluate()
        row |= {f"eval_{name}": value for name, value in summarise(episodes).items()}
        if iteration == 0:  # there is no fresh batch yet
            few = episodes[: spec.batch_size]
            row["logprob_gap"] = trainer.checked_gap(few, trainer.learner.score(few))
        log.info(
            "iteration %d of %d: %s success %.3f, score %.3f",
            *(iteration, spec.iterations, spec.eval_split, row["eval_success"], row["eval_score"]),
        )
        if trainer.ranks.leads and iteration in (0, spec.iterations):
            save_samples(episodes, trainer.collector.chat, folder.episodes, "final" if iteration else "start")
    return row | trainer.meter.read() | {"time_total": time.monotonic() - started}


@contextmanager
def _noting_sigterm() -> Iterator[threading.Event]:
    noted = threading.Event()
    before = signal.signal(signal.SIGTERM, lambda *_: noted.set())
    try:
        yield noted
    finally:
        signal.signal(signal.SIGTERM, before)
