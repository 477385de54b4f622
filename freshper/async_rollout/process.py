"""A sampler's own process: it plays what the learner orders, in turn, with the weights that come along."""

import gc
import logging
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NoReturn

from freshper.alarms import FOLDER_VARIABLE, keeping_warnings, set_up_logging
from freshper.errors import UserError
from freshper.exits import refusing_exits
from freshper.process import die_with_parent

if TYPE_CHECKING:
    from freshper.async_rollout.line import Line


def main(number: int, parent: int, file: str | None) -> None:
    die_with_parent()  # off Linux, the broken line ends it
    if os.getppid() != parent:
        return
    signal.signal(signal.SIGTERM, lambda *_: None)  # the notice is the learner's to act on
    from freshper.async_rollout.line import Line, open_store, ready

    open_store(file).set(ready(number), "")
    line, inbox = Line(file, number, is_learner=False), SimpleQueue[Any]()
    listener = threading.Thread(target=_listen, args=(line, inbox), daemon=True)
    listener.start()
    set_up_logging()
    logging.getLogger("freshper").setLevel(logging.WARNING)  # progress is the learner's to tell
    folder = os.environ.get(FOLDER_VARIABLE)
    try:
        with keeping_warnings(Path(folder)) if folder else nullcontext(), refusing_exits():
            _serve(line, inbox)
    except Exception as error:
        if not isinstance(error, UserError):
            traceback.print_exc()
        _reply(line, str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}")
    listener.join()


def _listen(line: "Line", inbox: SimpleQueue[Any]) -> None:
    """On a thread of its own, so that the next weights arrive while a batch is played."""
    try:
        inbox.put(line.receive())
        while (order := line.receive()) is not None:
            tasks, weights, length = order
            if weights:
                weights = replace(weights, values=line.receive_tensor(length, weights.values.dtype))
            inbox.put((tasks, weights))
            del weights
        inbox.put(None)
    except RuntimeError:
        _leave()


def _serve(line: "Line", inbox: SimpleQueue[Any]) -> None:
    from freshper.async_rollout.line import Reply
    from freshper.policy.source import ModelSource
    from freshper.runs.provenance import check_same_code
    from freshper.training.building import build_collector, start_process
    from freshper.training.devices import claim_device
    from freshper.training.meter import peak_bytes

    spec, model, code = inbox.get()
    check_same_code(spec, code)
    claim_device(spec.device)
    ranks = start_process(spec.model_copy(update={"learner": "torch", "samplers": 0}))
    collector, free_since = build_collector(spec, ModelSource(model, spec.image_side)), None
    _reply(line, Reply([], 0.0, 0.0, peak_bytes()))
    while (order := inbox.get()) is not None:
        began, (tasks, weights) = time.perf_counter(), order
        if weights:
            collector.sampler.load_weights(weights.weights())
        del order, weights
        episodes = collector.play(tasks)
        if free_since is None:
            gc.freeze()  # as the learner does after its first iteration
        idle, free_since = began - (free_since or began), time.perf_counter()
        _reply(line, Reply(episodes, idle, free_since - began, peak_bytes()))
    collector.sampler.close()
    ranks.leave()


def _reply(line: "Line", message: object) -> None:
    try:
        line.send(message)
    except RuntimeError:
        _leave()


def _leave() -> NoReturn:
    """The learner is gone. The main thread may be stuck in an environment, so there is no tidier way."""
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3] or None)
