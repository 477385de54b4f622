"""Threads for calls to environments. Unlike an executor's, one that hangs lets the process end."""

import contextvars
import threading
import time
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Generic, Self, TypeVar

T = TypeVar("T")


class EnvThreads(Generic[T]):
    """A pool of `count` threads. With none, each call is made as it is submitted.

    At the end of its `with` block, calls that are still under way get `patience` seconds to return.
    """

    def __init__(self, count: int, patience: float) -> None:
        self._calls: SimpleQueue[tuple[int, Callable[[], T]] | None] = SimpleQueue()
        self._results: SimpleQueue[tuple[int, T | BaseException]] = SimpleQueue()
        self._patience = patience
        self._is_closed = False
        # Each gets the caller's context, which says with which ranks searches are pooled.
        self._threads = [
            threading.Thread(target=contextvars.copy_context().run, args=(self._work,), daemon=True)
            for _ in range(count)
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        deadline = time.monotonic() + self._patience
        for _thread in self._threads:
            self._calls.put(None)
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def submit(self, episode: int, call: Callable[[], T]) -> None:
        if self._threads:
            self._calls.put((episode, call))
        else:
            self._results.put((episode, call()))

    def results(self, *, wait: bool) -> Iterator[tuple[int, T]]:
        """Yield the episodes whose calls have returned, with the results, or raise what a call raised.

        With `wait`, block until there is at least one.
        """
        while wait or not self._results.empty():
            episode, result = self._results.get()
            if isinstance(result, BaseException):
                raise result
            wait = False
            yield episode, result

    def _work(self) -> None:
        for episode, call in iter(self._calls.get, None):
            if self._is_closed:
                return
            try:
                self._results.put((episode, call()))
            except BaseException as error:  # also a sys.exit, which would otherwise end only this thread
                self._results.put((episode, error))
