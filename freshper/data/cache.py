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

Visit = Callable[[Path], object]
logger = logging.getLogger(__name__)


def cached(kind: str, key: object, build: Visit, opens: Visit | None = None) -> Path:
    """The folder that `build` fills, the first time that anyone asks for this `key`. See `is_whole`."""
    folder = _root() / f"{kind}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"
    try:
        if not is_whole(folder, opens):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_name(f".{folder.name}.lock")):
                if not is_whole(folder, opens):
                    if folder.exists():
                        logger.warning("Warning: %s is damaged, and is built again.", folder)
                    with new_folder(folder) as draft:
                        build(draft)
                        seal(draft)
    except OSError as error:
        raise UserError(
            f"cannot build {folder}: {error}. Set FRESHPER_CACHE to a writable folder with enough room."
        ) from error
    return folder


def seal(folder: Path) -> None:
    """Note each file's size, checksum and time in the folder, for `is_whole`."""
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(SEAL))
    _write_seal(folder, {str(path.relative_to(folder)): _marks(path) for path in files})


def is_whole(folder: Path, opens: Visit | None = None) -> bool:
    """Whether the folder's files are as they were sealed. A large one is read only if its time has changed.

    Earlier releases sealed nothing. Such a folder is whole if `opens` raises no error on it.
    """
    if not (folder / SEAL).exists():
        return _adopted(folder, opens)
    try:
        sealed = dict(json.loads((folder / SEAL).read_bytes()))
        found = {name: _marks(folder / name, marks) for name, marks in sealed.items()}
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError, TypeError):
        return False
    if not sealed or any(found[name][:2] != marks[:2] for name, marks in sealed.items()):
        return False
    if found != sealed:  # It was copied. Where it can be written to, one reading is enough.
        with suppress(OSError):
            _write_seal(folder, found)
    return True


def _marks(path: Path, sealed: list[int] | None = None) -> list[int]:
    status = path.stat()
    if sealed is not None:
        size, crc, time = sealed
        if status.st_size != size or (size > ALWAYS_READ_BYTES and status.st_mtime_ns == time):
            return [status.st_size, crc, time]
    return [status.st_size, checksum(path), status.st_mtime_ns]


def _adopted(folder: Path, opens: Visit | None) -> bool:
    if not any(folder.glob("*")):
        return False
    try:
        if opens:
            opens(folder)
    except (PermissionError, MemoryError):
        raise
    except Exception:  # Each format's reader has errors of its own.
        return False
    if os.access(folder, os.W_OK):
        seal(folder)
    return True


def _write_seal(folder: Path, marks: dict[str, list[int]]) -> None:
    draft = folder / f"{SEAL}-{uuid4().hex}"  # Several processes may be here at once.
    draft.write_text(json.dumps(marks))
    draft.replace(folder / SEAL)


def stamp(path: Path) -> tuple[str, int, int]:
    """Changes when the file does, without reading it."""
    try:
        status = path.stat()
    except OSError as error:
        raise UserError(
            f"{path}: {error.strerror}. Check the path; it is relative to {Path.cwd()}."
        ) from None
    return str(path.resolve()), status.st_size, status.st_mtime_ns


def digest(path: Path) -> str:
    """The SHA-256 of a file that is too large to read at every start."""

    def write(folder: Path) -> None:
        with path.open("rb") as file:
            (folder / "sha256").write_text(hashlib.file_digest(file, "sha256").hexdigest())

    def read(folder: Path) -> str:
        if len(bytes.fromhex(text := (folder / "sha256").read_text())) != hashlib.sha256().digest_size:
            raise EOFError(folder)
        return text

    return read(cached("digest", stamp(path), write, read))


def _root() -> Path:
    if chosen := os.environ.get("FRESHPER_CACHE"):
        return Path(chosen).expanduser()
    # Cluster users already point HF_HOME at a large shared disk.
    return Path(os.environ.get("HF_HOME") or "~/.cache").expanduser() / "freshper"
