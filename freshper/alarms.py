"""What deserves a look: the signs that a run learns nothing, and the file that keeps a job's warnings.

A job's output often goes to a log that nobody reads. So whatever it logs with `log.warning` is also kept in
its folder, where the workflow, `freshper status` and the report find it.
"""

import fcntl
import logging
import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from freshper.process import is_first_rank

log = logging.getLogger(__name__)
FILE = "warnings.txt"
FOLDER_VARIABLE = "FRESHPER_JOB_FOLDER"  # how the processes that a job starts find the file
STREAK = 10  # iterations
_LONGEST = 600  # characters
_MOST_FROM_ONE_LINE = 20  # of code, or a warning about each episode would bury the others

Rows = Sequence[Mapping[str, float]]


def warn_if_stalled(rows: Rows, metric: str) -> None:
    """Call it with a run's metrics after each iteration. It speaks as a streak reaches its length."""
    before = set(_stalls(rows[:-1], metric))
    for stall in _stalls(rows, metric):
        if stall not in before:
            log.warning("Warning: for %d iterations in a row, %s", STREAK, stall)


def _stalls(rows: Rows, metric: str) -> Iterator[str]:
    if len(rows) <= STREAK:  # row 0 is only an evaluation
        return
    recent = rows[-STREAK:]
    played = [row for row in recent if "train_success" in row]
    if played and all(row.get("train_cut_replies") == 1 for row in played):
        yield "every reply was cut off. Raise reply_tokens or context, and read episodes/start.jsonl."
    # A method may pause between updates, as FIFO does at a low replay_ratio.
    is_pausing = rows[-1]["updates"] and not any("grad_norm" in row for row in recent)
    if played and all(row.get("train_reward_spread") == 0 for row in played):
        if not any(_has_mastered(rows, played, key) for key in {"train_success", f"train_{metric}"}):
            yield (
                "all rewards of a batch, or of each of its groups, were equal, so there was nothing to learn "
                "from. Try the reward with `freshper play`, and see if the task is too hard or too easy."
            )
    elif not (is_pausing or any(row.get("grad_norm") or row.get("grad_norm_max") for row in recent)):
        yield "there was no gradient. Check that the method updates, and check its advantages and its loss."


def _has_mastered(rows: Rows, recent: Rows, key: str) -> bool:
    """Rewards are also equal in a healthy run that has climbed to its best, and stays there."""
    values = [row[key] for row in rows if key in row]
    return min(values) < max(values) == min(row[key] for row in recent)


def set_up_logging() -> None:
    """For a process of our own: progress from the first rank, and warnings from all, each of them once."""
    shown: set[str] = set()

    def is_news(record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        is_new = record.getMessage() not in shown
        shown.add(record.getMessage())
        return is_new

    handler, ours = logging.StreamHandler(_CurrentStderr()), logging.getLogger("freshper")
    handler.addFilter(is_news)
    ours.addHandler(handler)
    ours.propagate = False
    ours.setLevel(logging.INFO if is_first_rank() else logging.WARNING)


class _CurrentStderr:
    """The progress bar swaps `sys.stderr` in order to print above itself."""

    def write(self, text: str) -> None:
        sys.stderr.write(text)


@contextmanager
def keeping_warnings(folder: Path, *, anew: bool = False) -> Iterator[None]:
    """Keep what the block warns of. A job that starts `anew` drops the warnings of its earlier attempts."""
    if anew:
        (folder / FILE).unlink(missing_ok=True)
    keeper, ours = _Keeper(folder.resolve()), logging.getLogger("freshper")
    ours.addHandler(keeper)
    os.environ[FOLDER_VARIABLE] = str(keeper.folder)
    try:
        yield
    finally:
        os.environ.pop(FOLDER_VARIABLE, None)
        ours.removeHandler(keeper)


def read_warnings(folder: Path) -> list[str]:
    """The oldest first. A line that is still being written is left for later."""
    try:
        text = (folder / FILE).read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return []
    return [_one_line(line) for line in text.split("\n")[:-1] if line.strip()]


def keep_warning(folder: Path, message: str) -> None:
    """Once, however many ranks and attempts give it."""
    line = _one_line(message.removeprefix("Warning: "))
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / FILE).open("a+", encoding="utf-8", errors="replace") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        if line not in file.read().split("\n"):
            file.write(f"{line}\n")


class _Keeper(logging.Handler):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self._kept: set[str] = set()
        self._by_line = Counter[tuple[str, int]]()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno != logging.WARNING:  # errors have a file of their own
            return
        message, line = record.getMessage(), (record.pathname, record.lineno)
        if message not in self._kept and self._by_line[line] < _MOST_FROM_ONE_LINE:
            self._kept.add(message)
            self._by_line[line] += 1
            keep_warning(self.folder, message)


def _one_line(text: str) -> str:
    """Without the characters that a terminal would obey, since a warning may quote data or a reply."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return line if len(line) <= _LONGEST else f"{line[: _LONGEST - 1]}…"
