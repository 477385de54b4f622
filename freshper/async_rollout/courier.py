"""The learner's end of one sampler's line. Its threads do the waiting, so an order costs the learner none."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from queue import SimpleQueue

from freshper.async_rollout.line import Line, Reply, open_store, ready
from freshper.rollout.collector import Task
from freshper.training.snapshots import Snapshot


class Courier:
    def __init__(self, number: int, file: str | None, greeting: object) -> None:
        self.failure: str | None = None
        """What the sampler said as it failed."""
        self.ready = Future[Reply]()  # it answers the greeting once its model is loaded
        self.awaited = deque([self.ready])
        self._outbox: SimpleQueue[tuple[Sequence[Task], Snapshot] | None] = SimpleQueue()
        self._dismissed = False
        self._thread = threading.Thread(target=self._deliver, args=(number, file, greeting), daemon=True)
        self._thread.start()

    def order(self, tasks: Sequence[Task], weights: Snapshot) -> Future[Reply]:
        self.awaited.append(reply := Future[Reply]())
        self._outbox.put((tasks, weights))
        return reply

    def dismiss(self) -> None:
        self._dismissed = True
        self._outbox.put(None)

    def join(self, seconds: float) -> None:
        """Once the sampler has ended. A thread that is still in gloo may abort the exiting interpreter."""
        self._thread.join(seconds)

    def _deliver(self, number: int, file: str | None, greeting: object) -> None:
        store, version = open_store(file), None
        while not store.check([ready(number)]):  # unlike gloo's wait for it, this one can be left
            if self._dismissed:
                return
            time.sleep(0.02)
        listener = None
        try:
            line = Line(file, number, is_learner=True)
            (listener := threading.Thread(target=self._listen, args=(line,), daemon=True)).start()
            line.send(greeting)
            while order := self._outbox.get():
                tasks, weights = order
                if weights.version == version:
                    line.send((tasks, None, 0))
                else:
                    line.send(
                        (tasks, replace(weights, values=weights.values.new_empty(0)), len(weights.values))
                    )
                    line.send_tensor(weights.values)
                version = weights.version
            line.send(None)
        except RuntimeError as error:
            self._broke(error)
        if listener:
            listener.join()

    def _listen(self, line: Line) -> None:
        try:
            while isinstance(reply := line.receive(), Reply):
                self.awaited.popleft().set_result(reply)
            self.failure = f"failed: {reply.rstrip('.')}"
        except RuntimeError as error:
            self._broke(error)

    def _broke(self, error: RuntimeError) -> None:
        self.failure = self.failure or f"cannot be reached ({str(error).splitlines()[0]:.200})"
