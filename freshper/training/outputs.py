"""What a run writes as it goes, beside checkpoints: metrics, sample episodes and the weights to be kept."""

import json
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

from freshper.config.spec import RunSpec
from freshper.data.splits import stable_hash
from freshper.errors import UserError
from freshper.io import write_text
from freshper.learner.storage import save_model
from freshper.rollout.chat import Chat
from freshper.runs.folder import MetricsRow, RunFolder
from freshper.training.trainer import Trainer
from freshper.trajectory import Trajectory

MetricsLogger = Callable[[MetricsRow], None]
_SAMPLE_EPISODES = 8


def metrics_loggers(
    spec: RunSpec, folder: RunFolder, rows: list[MetricsRow], stack: ExitStack
) -> list[MetricsLogger]:
    """Return a function that logs a row to metrics.jsonl, and one for each tracker, which `stack` closes.

    The `rows` so far replace whatever a lost attempt logged after its last checkpoint.
    """
    folder.rewrite_metrics(rows)
    openers = {"tensorboard": _open_tensorboard, "wandb": _open_wandb}
    trackers = [openers[name](spec, folder, stack) for name in spec.trackers]
    for log_row in trackers:
        for row in rows:
            log_row(row)
    return [folder.append_metrics, *trackers]


def _open_tensorboard(spec: RunSpec, folder: RunFolder, stack: ExitStack) -> MetricsLogger:
    from torch.utils.tensorboard import SummaryWriter

    shutil.rmtree(folder.tensorboard, ignore_errors=True)
    writer = stack.enter_context(SummaryWriter(folder.tensorboard))

    def log_row(row: MetricsRow) -> None:
        for name, value in row.items():
            writer.add_scalar(name, value, row["iteration"])

    return log_row


def _open_wandb(spec: RunSpec, folder: RunFolder, stack: ExitStack) -> MetricsLogger:
    import wandb

    # The id is the same at every attempt, and another if the folder is made anew.
    began = folder.provenance()["starts"][0]["time"]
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
    stack.enter_context(run)

    def log_row(row: MetricsRow) -> None:
        if row["iteration"] >= run.step:  # wandb cannot log an earlier step again
            run.log(row, step=int(row["iteration"]), commit=True)

    return log_row


def save_samples(episodes: Sequence[Trajectory], chat: Chat, folder: Path, name: str) -> None:
    """Write the first few episodes as text to NAME.jsonl, with their pictures beside it."""
    folder.mkdir(exist_ok=True)
    lines = []
    for number, episode in enumerate(episodes[:_SAMPLE_EPISODES]):
        pictures = [f"{name}-{number}-{index}.png" for index in range(len(episode.images))]
        for picture, png in zip(pictures, episode.images, strict=True):
            (folder / picture).write_bytes(png)
        record = {"format": 1, "success": episode.success, "score": episode.score, "stop": episode.stop}
        lines.append(json.dumps(record | {"turns": turns(episode, chat), "images": pictures}) + "\n")
    write_text(folder / f"{name}.jsonl", "".join(lines))


def turns(episode: Trajectory, chat: Chat) -> list[dict[str, str]]:
    """Return the episode as text, split where the environment and the policy take over from each other."""
    result = []
    tokens = zip(episode.is_action.tolist(), episode.tokens.tolist(), strict=True)
    for is_action, pairs in groupby(tokens, key=lambda pair: pair[0]):
        text = chat.text([token for _, token in pairs])
        result.append({"from": "policy" if is_action else "environment", "text": text})
    return result


def keep_policy(trainer: Trainer, rows: Sequence[MetricsRow], folder: RunFolder) -> None:
    """Save the present weights if `keep_iterations` or `keep_best` says so. Every rank must call this."""
    spec, iteration = trainer.spec, trainer.iteration
    if iteration in spec.keep_iterations or iteration == _best_iteration(spec, rows):
        save_model(trainer.engines.learner, trainer.engines.source.folder, folder.kept_policy(iteration))


def prune_policies(
    spec: RunSpec, rows: Sequence[MetricsRow], folder: RunFolder, checkpoints: Sequence[Path]
) -> None:
    """Delete the weights that were once the best, unless they still are now or at one of the checkpoints."""
    if not spec.keep_best:
        return
    wanted = {*spec.keep_iterations, _best_iteration(spec, rows)}
    wanted |= {_best_iteration(spec, rows[: int(path.name) + 1]) for path in checkpoints}
    for iteration, row in enumerate(rows):
        path = folder.kept_policy(iteration)
        if "validation_success" not in row or iteration in wanted or not path.exists():
            continue
        if iteration == _best_iteration(spec, rows[: iteration + 1]):
            shutil.rmtree(path)


def link_best_policy(spec: RunSpec, rows: Sequence[MetricsRow], folder: RunFolder) -> None:
    best = _best_iteration(spec, rows)
    if best is not None:
        link = folder.kept_policies / "best"
        link.unlink(missing_ok=True)
        link.symlink_to(folder.kept_policy(best).name)


def _best_iteration(spec: RunSpec, rows: Sequence[MetricsRow]) -> int | None:
    """Return the earliest iteration with the best validation figure, or None without `keep_best`."""
    if not spec.keep_best:
        return None
    key = f"validation_{spec.label.metric}"
    best = max((row for row in rows if key in row), key=lambda row: row[key], default=None)
    return int(best["iteration"]) if best else None
