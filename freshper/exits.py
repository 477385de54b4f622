"""Where in a user's code something went wrong, and what becomes of an `exit()` there."""

import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import NoReturn

from freshper.errors import UserError
from freshper.own_code import INSTALLED

Frame = tuple[FrameType, int]  # with its line
CURE = "Return a result, or raise an exception. Run code that may exit in a process of its own."


@contextmanager
def refusing_exits(error_file: Path | None = None) -> Iterator[None]:
    """Make an exit from any code but ours an error. It would end the job with no result, often with status 0.

    `os._exit` raises nothing, so its message is written to `error_file` before the process ends.
    """
    end_at_once, pid = os._exit, os.getpid()

    def end_with_a_message(status: int) -> NoReturn:
        message = _blame(reversed([*traceback.walk_stack(sys._getframe(1))]), f"os._exit({status})")
        if os.getpid() != pid or not message:  # this is also how a forked worker ends
            end_at_once(status)
        try:
            print(f"Error: {message}", file=sys.stderr, flush=True)
            if error_file:
                error_file.write_text(message, encoding="utf-8")
        finally:
            end_at_once(status or 1)

    os._exit = end_with_a_message
    try:
        yield
    except SystemExit as stop:
        argument = "" if stop.code is None else repr(stop.code)
        message = _blame(traceback.walk_tb(stop.__traceback__), f"exit({argument:.200})")
        if not message:
            raise
        raise UserError(message) from stop
    finally:
        os._exit = end_at_once


def place_of(error: BaseException) -> str:
    """Return the last line of a user's code that the error passed, as `FILE, line N`, or an empty string."""
    frames = _users_frames(traceback.walk_tb(error.__traceback__))
    return _place(*frames[-1]) if frames else ""


def _blame(stack: Iterable[Frame], call: str) -> str:
    """Return a message that names the user's code which freshper called last, or "" if the exit is ours."""
    called: list[Frame] = []
    for frame, line in stack:
        called = [] if _package(frame) == __package__ else [*called, (frame, line)]
    frames = _users_frames(called)
    if not frames:
        return ""
    outermost, _ = frames[0]
    who, cure = outermost.f_code.co_qualname, CURE
    if who == "<module>":
        who, cure = "an imported module", "Put that under `if __name__ == '__main__':`."
    return f"{who} called {call}, at {_place(*frames[-1])}. {cure}"


def _users_frames(stack: Iterable[Frame]) -> list[Frame]:
    """Return the user's frames. Those of installed packages and of `exec` count only if no others do."""
    foreign, local = [], []
    for frame, line in stack:
        file = frame.f_code.co_filename
        if _package(frame) != __package__ and _package(frame) not in sys.stdlib_module_names:
            foreign.append((frame, line))
            if not file.startswith("<") and INSTALLED.isdisjoint(Path(file).parts):
                local.append((frame, line))
    return local or foreign


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__package__") or frame.f_globals.get("__name__")).partition(".")[0]


def _place(frame: FrameType, line: int) -> str:
    return f"{frame.f_code.co_filename}, line {line}"
