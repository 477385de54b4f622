"""Sets up logging, and keeps a job's warnings in its folder.

A job's output often goes to a log that nobody reads. So whatever it logs with `log.warning` is also written
to warnings.txt, where the workflow, `freshper status` and the report find it.
"""

import fcntl
import logging
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from freshper.process import is_first_rank

FILE = "warnings.txt"
FOLDER_VARIABLE = "FRESHPER_JOB_FOLDER"  # how the processes that a job starts find the file
_MAX_CHARACTERS = 600
_MAX_PER_CALL_SITE = 20  # or a warning about each episode would bury the others


def set_up_logging() -> None:
    """Print progress from the first rank and warnings from all ranks, each warning once."""
    shown: set[str] = set()

    def is_not_repeated(record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        is_new = record.getMessage() not in shown
        shown.add(record.getMessage())
        return is_new

    handler = logging.StreamHandler(_CurrentStderr())
    handler.addFilter(is_not_repeated)
    logger = logging.getLogger("freshper")
    logger.addHandler(handler)
    logger.propagate = False
    logger.setLevel(logging.INFO if is_first_rank() else logging.WARNING)


class _CurrentStderr:
    """Writes to whatever `sys.stderr` is now, since the progress bar swaps it to print above itself."""

    def write(self, text: str) -> None:
        sys.stderr.write(text)


@contextmanager
def keeping_warnings(folder: Path, *, anew: bool = False) -> Iterator[None]:
    """Keep what the block warns of. A job that starts `anew` drops the warnings of its earlier attempts."""
    if anew:
        (folder / FILE).unlink(missing_ok=True)
    handler = _WarningsFileHandler(folder.resolve())
    logger = logging.getLogger("freshper")
    logger.addHandler(handler)
    os.environ[FOLDER_VARIABLE] = str(handler.folder)
    try:
        yield
    finally:
        os.environ.pop(FOLDER_VARIABLE, None)
        logger.removeHandler(handler)


def read_warnings(folder: Path) -> list[str]:
    """Return a job's warnings, oldest first. A line that is still being written is left for later."""
    try:
        text = (folder / FILE).read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return []
    return [_one_line(line) for line in text.split("\n")[:-1] if line.strip()]


def keep_warning(folder: Path, message: str) -> None:
    """Add a warning to the job's file, unless another rank or attempt has already done so."""
    line = _one_line(message.removeprefix("Warning: "))
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / FILE).open("a+", encoding="utf-8", errors="replace") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        if line not in file.read().split("\n"):
            file.write(f"{line}\n")


class _WarningsFileHandler(logging.Handler):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self._kept_by_call_site = defaultdict[tuple[str, int], set[str]](set)

    def emit(self, record: logging.LogRecord) -> None:
        message, kept = record.getMessage(), self._kept_by_call_site[record.pathname, record.lineno]
        is_warning = record.levelno == logging.WARNING  # errors have a file of their own
        if is_warning and message not in kept and len(kept) < _MAX_PER_CALL_SITE:
            kept.add(message)
            keep_warning(self.folder, message)


def _one_line(text: str) -> str:
    """Return the text as one short line without control characters, since it may quote data or a reply."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    line = " ".join(printable.split())
    return line if len(line) <= _MAX_CHARACTERS else f"{line[: _MAX_CHARACTERS - 1]}…"
