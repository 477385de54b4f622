"""Threads for calls to environments. Unlike an executor's, one that hangs lets the process end."""

import contextvars
import threading
import time
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Generic, Self, TypeVar

T = TypeVar("T")


class EnvThreads(Generic[T]):
    def __init__(self, count: int, patience: float) -> None:
        """With no threads, a call is made as it is started. After an error, calls get `patience` seconds."""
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
        if self._threads:
            self._calls.put((episode, call))
        else:
            self._results.put((episode, call()))

    def returned(self, *, wait: bool) -> Iterator[tuple[int, T]]:
        """Episodes with their results, until none is left. What a call raised is raised here."""
        while wait or not self._results.empty():
            episode, result = self._results.get()
            if isinstance(result, BaseException):
                raise result
            wait = False
            yield episode, result

    def _serve(self) -> None:
        while (asked := self._calls.get()) and not self._over:
            episode, call = asked
            try:
                self._results.put((episode, call()))
            except BaseException as error:  # also a sys.exit, which would otherwise end only this thread
                self._results.put((episode, error))
