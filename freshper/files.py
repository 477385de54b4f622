"""Writes that are whole or absent, whenever the process dies."""

import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

Schedule = Callable[[Path, Callable[[Path], object]], None]
"""Decides when a file is written, given its path and the function that writes it."""


def at_once(path: Path, write: Callable[[Path], object]) -> None:
    write(path)


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_of(path)
    draft.write_text(text, encoding="utf-8")
    publish(draft, path)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that becomes `path` if the block ends well."""
    draft = draft_of(path)
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
        publish(draft, path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def publish(draft: Path, path: Path) -> None:
    """Flush a file or folder to disk and give it its final name."""
    for part in [*draft.rglob("*"), draft]:
        _flush(part)
    if path.is_dir():
        shutil.rmtree(path)
    draft.replace(path)
    _flush(path.parent)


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
