"""The weights that a run keeps beside its last: those of chosen iterations, and the best on validation."""

import shutil
from collections.abc import Sequence

from freshper.config.spec import RunSpec
from freshper.learner.storage import save_model
from freshper.runs.folder import MetricsRow, RunFolder
from freshper.training.loop import TrainingLoop


def keep_weights(loop: TrainingLoop, rows: Sequence[MetricsRow], folder: RunFolder) -> None:
    """Called by every rank, after each row."""
    iteration, spec = loop.counts.iteration, loop.spec
    if iteration in spec.keep_iterations or iteration == _best(spec, rows):
        save_model(loop.engines.learner, loop.engines.source.folder, folder.kept_policy(iteration))


def drop_superseded(
    spec: RunSpec, rows: Sequence[MetricsRow], folder: RunFolder, saved: Sequence[int]
) -> None:
    """What was the best at one of the `saved` iterations stays, since the run may go back there."""
    if not spec.keep_best:
        return
    ends = [*saved, len(rows) - 1]
    wanted = {*spec.keep_iterations, *(_best(spec, rows[: end + 1]) for end in ends)}
    for once_best in {
        _best(spec, rows[: n + 1]) for n, row in enumerate(rows) if "validation_success" in row
    } - wanted:
        if once_best is not None and folder.kept_policy(once_best).exists():
            shutil.rmtree(folder.kept_policy(once_best))


def name_the_best(spec: RunSpec, rows: Sequence[MetricsRow], folder: RunFolder) -> None:
    if (best := _best(spec, rows)) is not None:
        link = folder.kept_policies / "best"
        link.unlink(missing_ok=True)
        link.symlink_to(folder.kept_policy(best).name)


def _best(spec: RunSpec, rows: Sequence[MetricsRow]) -> int | None:
    """The earliest of equals."""
    key = f"validation_{spec.label.metric}"
    scored = [row for row in rows if key in row] if spec.keep_best else []
    return int(max(scored, key=lambda row: row[key])["iteration"]) if scored else None
