"""SIGTERM is a notice to finish the iteration and save, unless an environment keeps the run from it."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from freshper.rollout.collector import Collector
from freshper.runs.folder import RunFolder

log = logging.getLogger(__name__)
STOPPED = 128 + signal.SIGTERM


@contextmanager
def noting_sigterm(
    collector: Collector, folder: RunFolder, finish_save: Callable[[], None]
) -> Iterator[threading.Event]:
    noted, over = threading.Event(), threading.Event()

    def watch() -> None:
        patience = collector.spec.stop_patience
        while not over.wait(min(1.0, patience)):
            call = collector.environment_call
            if noted.is_set() and call and time.monotonic() - call.began > patience:
                message = (
                    f"{call.name} has not returned for {patience:g} seconds. The run was told to stop, so "
                    "it ends without a new checkpoint. The same command resumes from the last one. Give the "
                    "call a time limit or, if it is only slow, raise stop_patience."
                )
                log.error("Error: %s", message)
                try:
                    folder.error_file.write_text(message, encoding="utf-8")
                    finish_save()
                finally:
                    os._exit(STOPPED)  # the main thread cannot be made to raise

    before = signal.signal(signal.SIGTERM, lambda *_: noted.set())
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield noted
    finally:
        over.set()
        watcher.join()  # left to free the engines while Python exits, it would abort the process
        signal.signal(signal.SIGTERM, before)
