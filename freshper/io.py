"""Writes that are whole or absent whenever the process dies, and reads that name the place of any damage."""

import fcntl
import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from freshper.errors import UserError

RETRAIN = "Restore the file, or delete the run's folder and train it again."

Schedule = Callable[[Path, Callable[[Path], object]], None]
"""Decides when a file is written, given its path and the function that writes it."""


def at_once(path: Path, write: Callable[[Path], object]) -> None:
    """The `Schedule` that writes each file immediately."""
    write(path)


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_of(path)
    draft.write_text(text, encoding="utf-8")
    replace_durably(draft, path)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that becomes `path` if the block ends well."""
    draft = draft_of(path)
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
        replace_durably(draft, path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a folder, after waiting for whoever else does. The folder need not be writable."""
    if not folder.is_dir():
        raise UserError(f"{folder} is no folder. Name a study's, such as results/quick.")
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def draft_of(path: Path) -> Path:
    """Return the hidden name under which a file or folder is written until it is whole."""
    return path.with_name(f".{path.name}.partial")


def replace_durably(draft: Path, path: Path) -> None:
    """Flush a file or folder to disk and give it its final name."""
    for part in [*draft.rglob("*"), draft]:
        _flush(part)
    if path.is_dir():
        shutil.rmtree(path)
    draft.replace(path)
    _flush(path.parent)


def sha256(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def checksum(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 24):
            crc = zlib.crc32(block, crc)
    return crc


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def json_rows(lines: Iterable[bytes], path: Path, cure: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the place and the values of each line that is not blank."""
    for number, line in enumerate(lines, start=1):
        if line.strip():
            place = f"{path}, line {number}"
            yield place, _parse_mapping(line, place, cure)


def _parse_mapping(text: bytes, place: object, cure: str) -> dict[str, Any]:
    try:
        values = json.loads(text)
    except ValueError as error:
        raise UserError(f"{place} is damaged: {error}. {cure}") from None
    if not isinstance(values, dict):
        raise UserError(f"{place} should hold keys and values. {cure}")
    return values


def read_json(path: Path, cure: str) -> dict[str, Any]:
    """Return the mapping in a JSON file. If there is none, say why, followed by `cure`."""
    try:
        return _parse_mapping(path.read_bytes(), path, cure)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. {cure}") from None
