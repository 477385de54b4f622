"""Folders that are built once and then shared by every process and node. A damaged one is built again."""

import hashlib
import json
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from freshper.errors import UserError
from freshper.io import checksum, new_folder

SEAL = ".checksums"
ALWAYS_READ_BYTES = 64_000_000
"""A larger file is checked only when its size or time has changed."""

logger = logging.getLogger(__name__)


def cached(kind: str, key: object, build: Callable[[Path], object]) -> Path:
    """Return the folder for this `key`, which `build` fills the first time that anyone asks for it."""
    home = os.environ.get("HF_HOME") or "~/.cache"  # Cluster users already point it at a large shared disk.
    root = Path(os.environ.get("FRESHPER_CACHE") or f"{home}/freshper").expanduser()
    folder = root / f"{kind}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"
    try:
        if is_whole(folder):
            return folder
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            if is_whole(folder):  # Another process built it while this one waited.
                return folder
            if folder.exists():
                logger.warning("Warning: %s is damaged, and is built again.", folder)
            with new_folder(folder) as draft:
                build(draft)
                seal(draft)
    except OSError as error:
        cure = "Set FRESHPER_CACHE to a writable folder with enough room."
        raise UserError(f"cannot build {folder}: {error}. {cure}") from error
    return folder


def seal(folder: Path) -> None:
    """Record in the folder the size, checksum and time of each of its files."""
    records = {}
    for path in folder.rglob("*"):
        if path.is_file() and not path.name.startswith(SEAL):
            status = path.stat()
            records[str(path.relative_to(folder))] = [status.st_size, checksum(path), status.st_mtime_ns]
    _write_seal(folder, records)


def is_whole(folder: Path) -> bool:
    """Return whether the folder's files are as they were sealed. A large one is read only if touched."""
    try:
        sealed = dict(json.loads((folder / SEAL).read_bytes()))
        records = {}
        for name, (size, crc, time) in sealed.items():
            status = (folder / name).stat()
            must_be_read = status.st_mtime_ns != time or size <= ALWAYS_READ_BYTES
            if status.st_size != size or (must_be_read and checksum(folder / name) != crc):
                return False
            records[name] = [size, crc, status.st_mtime_ns]
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError, TypeError):
        return False
    if records != sealed:  # It was copied. Where the new times can be recorded, one reading is enough.
        with suppress(OSError):
            _write_seal(folder, records)
    return bool(records)


def _write_seal(folder: Path, records: dict[str, list[int]]) -> None:
    draft = folder / f"{SEAL}-{uuid4().hex}"  # Several processes may be here at once.
    draft.write_text(json.dumps(records))
    draft.replace(folder / SEAL)


def stamp(path: Path) -> tuple[str, int, int]:
    """Return a cache key that changes when the file does, without reading it."""
    try:
        status = path.stat()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Check the path, which starts at {Path.cwd()}.") from None
    return str(path.resolve()), status.st_size, status.st_mtime_ns


def digest(path: Path) -> str:
    """Return the SHA-256 of a file that is too large to read at every start."""

    def write(folder: Path) -> None:
        with path.open("rb") as file:
            (folder / "sha256").write_text(hashlib.file_digest(file, "sha256").hexdigest())

    return (cached("digest", stamp(path), write) / "sha256").read_text()
