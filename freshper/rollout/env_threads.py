"""Threads for calls to environments. Unlike an executor's, one that hangs lets the process end."""

import contextvars
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Generic, Self, TypeVar

T = TypeVar("T")


class EnvThreads(Generic[T]):
    def __init__(self, count: int, patience: float) -> None:
        """After an error, the calls under way get `patience` seconds to return."""
        self._calls: SimpleQueue[tuple[int, Callable[[], T]] | None] = SimpleQueue()
        self._results: SimpleQueue[tuple[int, T | BaseException]] = SimpleQueue()
        self._patience, self._over = patience, False
        # Each gets the caller's context, which says with whom searches are pooled.
        self._threads = [
            threading.Thread(target=contextvars.copy_context().run, args=(self._serve,), daemon=True)
            for _ in range(count)
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over, deadline = True, time.monotonic() + self._patience
        for _thread in self._threads:
            self._calls.put(None)
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def start(self, episode: int, call: Callable[[], T]) -> None:
        self._calls.put((episode, call))

    def returned(self, *, wait: bool) -> dict[int, T]:
        """By episode. What a call raised is raised here."""
        results: dict[int, T] = {}
        while (wait and not results) or not self._results.empty():
            episode, result = self._results.get()
            if isinstance(result, BaseException):
                raise result
            results[episode] = result
        return results

    def _serve(self) -> None:
        while (asked := self._calls.get()) and not self._over:
            episode, call = asked
            try:
                self._results.put((episode, call()))
            except BaseException as error:  # also a sys.exit, which would otherwise end only this thread
                self._results.put((episode, error))
