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

Frames = list[tuple[FrameType, int]]  # each with its line, the outermost first
CURE = "Return a result, or raise an exception. Run code that may exit in a process of its own."


@contextmanager
def refusing_exits(error_file: Path | None = None) -> Iterator[None]:
    """Make an exit from any code but ours an error. It would end the job with no result, often with status 0.

    `os._exit` raises nothing, so its message is written to `error_file` before the process ends.
    """
    end_at_once, pid = os._exit, os.getpid()

    def end_with_a_message(status: int) -> NoReturn:
        frames = _frames_below_ours(reversed([*traceback.walk_stack(sys._getframe(1))]))
        if os.getpid() != pid or not frames:  # this is also how a forked worker ends
            end_at_once(status)
        try:
            message = _message(frames, f"os._exit({status})")
            print(f"Error: {message}", file=sys.stderr, flush=True)
            if error_file:
                error_file.write_text(message, encoding="utf-8")
        finally:
            end_at_once(status or 1)

    os._exit = end_with_a_message
    try:
        yield
    except SystemExit as stop:
        frames = _frames_below_ours(traceback.walk_tb(stop.__traceback__))
        if not frames:
            raise
        argument = "" if stop.code is None else repr(stop.code)
        raise UserError(_message(frames, f"exit({argument:.200})")) from stop
    finally:
        os._exit = end_at_once


def place_of(error: BaseException) -> str:
    """Return the last line of a user's code that the error passed, as `FILE, line N`, or an empty string."""
    frames = _users_frames([one for one in traceback.walk_tb(error.__traceback__) if not _is_ours(one[0])])
    return _place(*frames[-1]) if frames else ""


def _message(frames: Frames, call: str) -> str:
    first = frames[0][0]
    who = first.f_code.co_qualname
    if who == "<module>":
        who = f"importing {first.f_globals.get('__name__')}"
        return f"{who} called {call}, at {_place(*frames[-1])}. Put that under `if __name__ == '__main__':`."
    return f"{who} called {call}, at {_place(*frames[-1])}. {CURE}"


def _frames_below_ours(frames: Iterable[tuple[FrameType, int]]) -> Frames:
    """Return the user's frames in the last call that freshper made, or none if freshper itself came last."""
    called: Frames = []
    for frame, line in frames:
        if _is_ours(frame):
            called.clear()
        else:
            called.append((frame, line))
    return _users_frames(called)


def _users_frames(frames: Frames) -> Frames:
    """Return the user's frames. Those of installed packages and of `exec` count only if no others do."""
    foreign = [one for one in frames if _package(one[0]) not in sys.stdlib_module_names]
    return [one for one in foreign if _is_local(one[0].f_code.co_filename)] or foreign


def _is_local(file: str) -> bool:
    return not file.startswith("<") and {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


def _is_ours(frame: FrameType) -> bool:
    return _package(frame) == __package__


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__package__") or frame.f_globals.get("__name__")).partition(".")[0]


def _place(frame: FrameType, line: int) -> str:
    return f"{frame.f_code.co_filename}, line {line}"
