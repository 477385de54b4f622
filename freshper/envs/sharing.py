"""For what the environments of a process share, since they may step in several threads."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def one_at_a_time(function: Callable[P, T]) -> Callable[P, T]:
    """Above `functools.cache`, it keeps threads that ask at once from each computing the value."""
    lock = threading.RLock()

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        with lock:
            return function(*arguments, **keywords)

    return call


class Relay:
    """Of the threads that wait for results, one at a time does the work for all."""

    def __init__(self) -> None:
        self._changed, self._busy = threading.Condition(), False

    def result(self, future: Future[T], work: Callable[[], object]) -> T:
        """`work` must complete `future`, and may complete those of other threads."""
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
