"""Everything that a run needs to go on exactly where it stopped. Only JSON and safetensors: no pickles."""

import json
import logging
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from freshper.errors import UserError, check_format
from freshper.io import checksum, draft_of, replace_durably
from freshper.learner.storage import load_state, save_state
from freshper.replay.staleness import ByAge
from freshper.runs.folder import MetricsRow, RunFolder
from freshper.training import old_checkpoints
from freshper.training.counts import Counts
from freshper.training.loop import TrainingLoop
from freshper.training.part_state import TREE, load_parts, save_parts
from freshper.training.schedule import next_evaluation

log = logging.getLogger(__name__)
FORMAT = 3
_KEPT = 2  # the newest, and one to fall back on
_MANIFEST, _PROGRESS = "manifest.json", "progress.json"


class Saver:
    """Training waits only while the state is copied. A second thread writes the copy and publishes it."""

    def __init__(self, loop: TrainingLoop, run: RunFolder) -> None:
        self.loop, self.run, self._ranks = loop, run, loop.ranks.background
        self._thread = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None
        self._last_start = time.monotonic()
        self.timing: MetricsRow = {}
        """Of the last save, from its start until it was published."""

    def is_due(self) -> bool:
        """By this rank's clock. It also raises the error of a save that has failed meanwhile."""
        if self._saving and self._saving.done():
            self.wait()
        every, minutes = self.loop.spec.checkpoint_every, self.loop.spec.checkpoint_minutes
        by_count = every is not None and self.loop.counts.iteration % every == 0
        return by_count or (minutes is not None and time.monotonic() - self._last_start >= 60 * minutes)

    def start(self, rows: list[MetricsRow]) -> None:
        self.wait()
        loop, writes, self._last_start = self.loop, {}, time.monotonic()
        folder = self.run.checkpoint(loop.counts.iteration)
        draft = draft_of(folder)

        def later(path: Path, write: Callable[[Path], object]) -> None:
            writes[path] = self._thread.submit(write, path)

        with _explained(folder):
            if loop.ranks.is_main_process:
                for abandoned in self.run.checkpoints.glob(".*"):
                    shutil.rmtree(abandoned)
                draft.mkdir(parents=True)
            loop.ranks.wait()
            save_state(loop.engines.learner, draft, later)
            if loop.ranks.is_main_process:
                save_parts(loop.parts._asdict(), draft, later)
                progress = _progress(loop) | {"metrics": rows}
                if loop.pipeline and loop.spec.lag:
                    progress["in_flight"] = loop.pipeline.save(loop.counts.iteration, draft, later)
                text = json.dumps(progress)
                later(draft / _PROGRESS, lambda path: path.write_text(text))
        self._saving = self._thread.submit(self._publish, folder, writes)

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def _publish(self, folder: Path, writes: dict[Path, Future[object]]) -> None:
        with _explained(folder):
            # Every rank hears of a failed write, or the others would wait for its checksums.
            for error in self._ranks.gather([str(e) for one in writes.values() if (e := one.exception())]):
                raise OSError(error)
            checksums = dict(self._ranks.gather([(path.name, checksum(path)) for path in writes]))
            if self._ranks.is_main_process:
                (draft_of(folder) / _MANIFEST).write_text(json.dumps({"format": FORMAT, "crc32": checksums}))
                replace_durably(draft_of(folder), folder)
                for old in self.run.saved()[_KEPT:]:
                    _discard(old)
        self.timing = {"time_save": round(time.monotonic() - self._last_start, 6)}


def save(loop: TrainingLoop, rows: list[MetricsRow], run: RunFolder) -> None:
    saver = Saver(loop, run)
    saver.start(rows)
    saver.wait()


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        shutil.rmtree(draft_of(folder), ignore_errors=True)
        raise UserError(
            f"cannot write the checkpoint {folder}: {error}. Earlier checkpoints are untouched: "
            "free some disk space and run the same command again."
        ) from None


def resume(loop: TrainingLoop, run: RunFolder) -> list[MetricsRow]:
    """Load the newest sound checkpoint, and return its metrics. Empty if there is none."""
    folder: Path | None = loop.ranks.broadcast(_newest_sound(run) if loop.ranks.is_main_process else None)
    if folder is None:
        return []
    progress = json.loads((folder / _PROGRESS).read_text())
    log.info("Resuming after iteration %d.", progress["counts"]["iteration"])
    loop.counts = Counts(**{"trained": {}, "extras": {}} | progress["counts"])  # older runs lack those
    # The stretch that ended an extended run now goes on to the next evaluation.
    loop.by_age = ByAge(
        [[next_evaluation(loop.spec, end), *rest] for end, *rest in progress.get("staleness", [])]
    )
    loop.parts.method.run.length_was_read |= progress.get("length_was_read", True)
    loop.engines.make_room_for_the_learner()
    load_state(loop.engines.learner, folder, loop.counts.updates)
    if loop.pipeline and loop.spec.lag:
        loop.pipeline.load(progress["in_flight"], folder)
    if loop.ranks.is_main_process:
        if (folder / TREE).exists():
            load_parts(loop.parts._asdict(), folder)
        else:
            old_checkpoints.load_method(loop.parts.method, loop.spec, folder, progress)
    rows = progress["metrics"]
    if progress.get("planned") == loop.counts.iteration < loop.spec.iterations:  # it is being extended
        rows[-1] = {
            key: value for key, value in rows[-1].items() if not key.startswith(("eval_", "validation_"))
        }
    return rows


def discard_last(run: RunFolder, iterations: int) -> None:
    """One of the last iteration marks a run as fit to extend. A lost sampler may leave it in any run."""
    if run.checkpoint(iterations).exists():
        _discard(run.checkpoint(iterations))


def _progress(loop: TrainingLoop) -> dict[str, object]:
    length = {"planned": loop.spec.iterations, "length_was_read": loop.parts.method.run.length_was_read}
    return {"counts": asdict(loop.counts), "staleness": loop.by_age.state(), **length}


def _newest_sound(run: RunFolder) -> Path | None:
    sound, damaged = None, []
    for folder in run.saved():
        if (fault := _fault(folder)) is None:
            sound = folder
            break
        log.warning("Warning: the checkpoint %s is damaged (%s). Trying the one before.", folder, fault)
        damaged.append(folder)
    if damaged and sound is None:
        log.warning("Warning: no earlier checkpoint is left, so the run starts again.")
    for folder in damaged:
        _discard(folder)
    return sound


def _fault(folder: Path) -> str | None:
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        check_format(folder, manifest["format"], FORMAT)
        wrong = [name for name, crc in manifest["crc32"].items() if checksum(folder / name) != crc]
    except (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError, KeyError) as error:
        return f"{type(error).__name__}: {error}"
    return f"{wrong[0]} fails its checksum" if wrong else None


def _discard(folder: Path) -> None:
    # Renamed first, so that dying half-way leaves nothing that looks like a checkpoint.
    shutil.rmtree(folder.rename(folder.with_name(f".{folder.name}.discarded")))
