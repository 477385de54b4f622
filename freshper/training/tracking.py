"""Where metrics rows go: always to metrics.jsonl, and on request to TensorBoard or Weights & Biases."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import product

from freshper.config.spec import RunSpec
from freshper.envs.base import stable_hash
from freshper.errors import UserError
from freshper.runs.folder import MetricsRow, RunFolder

Recorder = Callable[[MetricsRow], None]


@contextmanager
def tracking(
    spec: RunSpec, folder: RunFolder, earlier: list[MetricsRow], is_main_process: bool
) -> Iterator[Recorder]:
    """`earlier` rows replace whatever a lost attempt wrote after its last checkpoint."""
    with ExitStack() as stack:
        recorders: list[Recorder] = []
        if is_main_process:
            folder.rewrite_metrics(earlier)
            trackers = [stack.enter_context(_TRACKERS[name](spec, folder)) for name in spec.trackers]
            for tracker, row in product(trackers, earlier):
                tracker(row)
            recorders = [folder.append_metrics, *trackers]

        def record(row: MetricsRow) -> None:
            for recorder in recorders:
                recorder(row)

        yield record


@contextmanager
def _tensorboard(spec: RunSpec, folder: RunFolder) -> Iterator[Recorder]:
    from torch.utils.tensorboard import SummaryWriter

    shutil.rmtree(folder.tensorboard, ignore_errors=True)
    with SummaryWriter(folder.tensorboard) as writer:

        def record(row: MetricsRow) -> None:
            for name, value in row.items():
                writer.add_scalar(name, value, row["iteration"])

        yield record


@contextmanager
def _wandb(spec: RunSpec, folder: RunFolder) -> Iterator[Recorder]:
    import wandb

    # The same run at every attempt, and another one if the folder is made anew.
    began = json.loads(folder.provenance_file.read_text())["starts"][0]["time"]
    try:
        run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "freshper"),
            id=f"{stable_hash(f'{folder.path.resolve()} {began}'):x}",
            name="/".join(folder.path.parts[-3:]),
            config=spec.model_dump(),
            dir=folder.path,
            resume="allow",
        )
    except wandb.Error as error:
        raise UserError(f"trackers: wandb: {error} Run `wandb login`, or set WANDB_MODE=offline.") from None

    def record(row: MetricsRow) -> None:
        if row["iteration"] >= run.step:  # it cannot take a step back
            run.log(row, step=int(row["iteration"]), commit=True)

    with run:
        yield record


_TRACKERS = {"tensorboard": _tensorboard, "wandb": _wandb}
