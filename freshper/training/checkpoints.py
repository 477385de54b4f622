"""Everything that a run needs to go on exactly where it stopped. Only JSON and safetensors: no pickles."""

import json
import logging
import shutil
from dataclasses import asdict
from pathlib import Path

from safetensors import SafetensorError

from freshper.errors import UserError, check_format
from freshper.files import checksum, draft_of, publish
from freshper.learner.storage import load_state, save_state
from freshper.reuse.drift import Drift
from freshper.reuse.staleness import ByAge
from freshper.reuse.stores import Store
from freshper.runs.folder import Row, RunFolder
from freshper.training.buffer_files import load_buffer, save_buffer
from freshper.training.counts import Counts
from freshper.training.loop import Trainer

log = logging.getLogger(__name__)
FORMAT = 2
_KEPT = 2  # the newest, and one to fall back on
_MANIFEST, _PROGRESS = "manifest.json", "progress.json"


def save(trainer: Trainer, rows: list[Row], run: RunFolder) -> None:
    ranks = trainer.ranks
    folder = run.checkpoints / f"{trainer.counts.iteration:06}"
    draft = draft_of(folder)
    try:
        if ranks.leads:
            for abandoned in run.checkpoints.glob(".*"):
                shutil.rmtree(abandoned)
            draft.mkdir(parents=True)
        ranks.wait()
        written = save_state(trainer.learner, draft)
        if ranks.leads:
            written.append(draft / _PROGRESS)
            written[-1].write_text(json.dumps(_progress(trainer) | {"metrics": rows}))
        if (store := _lasting_store(trainer)) is not None:
            written += save_buffer(store, draft)
        checksums = dict(ranks.gather([(path.name, checksum(path)) for path in written]))
        if ranks.leads:
            (draft / _MANIFEST).write_text(json.dumps({"format": FORMAT, "crc32": checksums}))
            publish(draft, folder)
    except (OSError, SafetensorError) as error:
        shutil.rmtree(draft, ignore_errors=True)
        raise UserError(
            f"cannot write the checkpoint {folder}: {error}. Earlier checkpoints are untouched: "
            "free some disk space and run the same command again."
        ) from None
    if ranks.leads:
        for old in run.saved()[_KEPT:]:
            _discard(old)


def resume(trainer: Trainer, run: RunFolder) -> list[Row]:
    """Load the newest sound checkpoint, and return its metrics. Empty if there is none."""
    folder: Path | None = trainer.ranks.broadcast(_newest_sound(run) if trainer.ranks.leads else None)
    if folder is None:
        return []
    progress = json.loads((folder / _PROGRESS).read_text())
    if "staleness" not in progress:  # format 1
        progress = progress | {"counts": progress["counts"] | {"trained": {}}, "staleness": [], "drift": {}}
    trainer.counts = Counts(**progress["counts"])
    trainer.reuse.by_age, trainer.reuse.drift = ByAge(progress["staleness"]), Drift(**progress["drift"])
    load_state(trainer.learner, folder, trainer.counts.updates)
    if (store := _lasting_store(trainer)) is not None:
        load_buffer(store, folder)
    log.info("Resuming after iteration %d.", trainer.counts.iteration)
    return progress["metrics"]


def _progress(trainer: Trainer) -> dict[str, object]:
    reuse = trainer.reuse
    return {"counts": asdict(trainer.counts), "staleness": reuse.by_age.state(), "drift": asdict(reuse.drift)}


def _lasting_store(trainer: Trainer) -> Store | None:
    """A store of the fresh batch alone is filled anew before it is read."""
    return None if trainer.spec.scheme.reuse == "batch" else trainer.reuse.store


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
