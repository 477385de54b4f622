"""Guards for what the environments of a process share, since they may step in several threads."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def synchronized(function: Callable[P, T]) -> Callable[P, T]:
    """Let one thread at a time call the function. Above `functools.cache`, each value is computed once."""
    lock = threading.RLock()

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        with lock:
            return function(*arguments, **keywords)

    return call


class SharedWork:
    """Lets one of the threads that wait for results do the work for all of them."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._busy = False

    def wait_for(self, future: Future[T], work: Callable[[], object]) -> T:
        """Return the future's result, calling `work` unless another thread's call completes it first."""
        future.add_done_callback(self._wake)
        with self._changed:
            self._changed.wait_for(lambda: future.done() or not self._busy)
            if future.done():
                return future.result()
            self._busy = True
        try:
            work()
        finally:
            self._busy = False
            self._wake()
        return future.result()

    def _wake(self, *_: object) -> None:
        with self._changed:
            self._changed.notify_all()
