"""Folders that are built once and then shared by every process and node."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from freshper.errors import UserError
from freshper.files import new_folder


def cached(kind: str, key: object, build: Callable[[Path], object]) -> Path:
    """The folder that `build` fills, the first time that anyone asks for this `key`."""
    folder = _root() / f"{kind}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"
    if not folder.exists():
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_name(f".{folder.name}.lock")):
                if not folder.exists():
                    with new_folder(folder) as draft:
                        build(draft)
        except OSError as error:
            raise UserError(
                f"cannot build {folder}: {error}. Set FRESHPER_CACHE to a writable folder with enough room."
            ) from error
    return folder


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

    return (cached("digest", stamp(path), write) / "sha256").read_text()


def _root() -> Path:
    if chosen := os.environ.get("FRESHPER_CACHE"):
        return Path(chosen).expanduser()
    # Cluster users already point HF_HOME at a large shared disk.
    return Path(os.environ.get("HF_HOME") or "~/.cache").expanduser() / "freshper"
