"""Shows on Snakemake's terminal what its jobs warn of, while they run, on this machine or on a cluster."""

import atexit
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from freshper.alarms import read_warnings

_SECONDS_BETWEEN_LOOKS = 5.0


def show_warnings(folders: Iterable[Path], results: Path) -> None:
    """From now until the process ends. Each is shown once, though every run of a study may give it."""
    seen = {folder: set(read_warnings(folder)) for folder in folders}
    shown: set[str] = set()
    repeating: set[Path] = set()
    over = threading.Event()

    def look() -> None:
        for folder, known in seen.items():
            for message in read_warnings(folder):
                if message in known:
                    continue
                known.add(message)
                if message in shown:
                    repeating.add(folder)
                else:
                    shown.add(message)
                    print(f"Warning: {folder}: {message}", file=sys.stderr, flush=True)

    def watch() -> None:
        while not over.wait(_SECONDS_BETWEEN_LOOKS):
            with suppress(OSError):  # a shared disk may fail for a moment, and the next look makes up for it
                look()

    def finish() -> None:
        over.set()
        watcher.join()
        look()
        if repeating:
            print(
                f"Warning: {len(repeating)} more of the jobs gave a warning that is shown above. "
                f"`freshper status {results}` lists them.",
                file=sys.stderr,
            )

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    atexit.register(finish)
