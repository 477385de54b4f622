"""A check for your own tests, which takes a few seconds and needs no network."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from freshper.config.spec import RunSpec
from freshper.envs import Env, Observation, Rules, Step
from freshper.envs.base import Split
from freshper.methods import Method
from freshper.mini.model import create_miniature
from freshper.plugins import METHODS, Part
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.runs.folder import MetricsRow, RunFolder
from freshper.schema import validate
from freshper.training import checkpoints
from freshper.training.loop import TrainingLoop

_RUN: dict[str, Any] = {
    "iterations": 6,
    "group_size": 4,
    "reply_tokens": 2,
    "warmup_iterations": 1,
}
_RUN |= {
    "env": "coin_toss",
    "scale": "mini",
    "environment": "freshper.testing:CoinToss",
    "rules": {"max_turns": 1},
}
_LEARNING = {"learning_rate": 0.01, "label": {"title": "Coin toss"}}


def check_method(method: str | type[Method], **keys: Any) -> list[MetricsRow]:
    """Raise an AssertionError unless the method resumes exactly and reads all its keys.

    It trains a tiny random policy for six iterations, then again from a checkpoint half-way, and compares
    every metric and weight. `keys` are run keys, a `loss` or `backbone` of your own among them. Returns
    the run's metrics.

    >>> def test_my_method():
    ...     check_method("mine:Mine", boost=2)
    """
    if isinstance(method, type):
        METHODS.local[name := f"{method.__module__}:{method.__qualname__}"] = method
        method = name
    own = METHODS.load(METHODS.name(method))
    needed = (
        {"tau": 3} if "tau" in own.Keys.model_fields and own.Keys.model_fields["tau"].is_required() else {}
    )
    with TemporaryDirectory() as scratch:
        model, run = Path(scratch, "model"), RunFolder(Path(scratch, "run"))
        create_miniature(model, "", [], sees=False)
        values: dict[str, Any] = (
            _RUN | _LEARNING | needed | dict(own.defaults) | keys | {"method": method, "model": str(model)}
        )
        spec = validate(RunSpec, {"batch_size": 2 * values["group_size"]} | values, "check_method")
        with _noting_reads() as read:
            whole, rows = _loop(spec), []
            for iteration in range(1, spec.iterations + 1):
                rows.append(whole.iterate())
                if iteration == spec.iterations // 2:
                    checkpoints.save(whole, [], run)
        _assert_all_read(whole, read)
        resumed = _loop(spec)
        checkpoints.resume(resumed, run)
        resumed.engines.sync_weights()
        _assert_same_course(whole, rows, resumed)
    return rows


class CoinToss(Env[Rules]):
    """Half of all replies succeed, so that a random policy's groups are mixed."""

    def start(self, seed: int, split: Split) -> Observation:
        self.question = str(seed % 100)
        return Observation(self.question)

    def act(self, reply: str) -> Step:
        won = zlib.crc32(f"{self.question} {reply}".encode()) % 2 == 0
        return Step(Observation(""), float(won), terminated=True, success=won)


Reads = set[tuple[type, str]]


def _loop(spec: RunSpec) -> TrainingLoop:
    return TrainingLoop(spec, ModelSource(spec.model), Ranks())


@contextmanager
def _noting_reads() -> Iterator[Reads]:
    read: Reads = set()

    def noting(keys: Part.Keys, name: str) -> Any:
        read.add((type(keys), name))
        return object.__getattribute__(keys, name)

    with patch.object(Part.Keys, "__getattribute__", noting):
        yield read


def _assert_all_read(loop: TrainingLoop, read: Reads) -> None:
    for part in loop.parts:
        kind = type(part)
        keys = {key for key in kind.Keys.model_fields if (kind.Keys, key) not in read} - part.ignored_keys()
        # An override may rightly leave a built-in parent's key unread, as `priority` does.
        parents = [
            one for one in kind.__mro__[1:] if issubclass(one, Part) and _is_ours(one) and not _is_ours(kind)
        ]
        if unread := sorted(keys.difference(*(parent.Keys.model_fields for parent in parents))):
            raise AssertionError(
                f"{kind.__name__} never read {', '.join(unread)}. Use the key, remove it, name it in "
                "`ignored_keys`, or give check_method the values with which it is read."
            )


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("freshper.")


def _assert_same_course(whole: TrainingLoop, rows: list[MetricsRow], resumed: TrainingLoop) -> None:
    cure = (
        f"{type(whole.parts.method).__name__} does not resume exactly. Keep all state in the instance's "
        "attributes, and take random numbers from a generator there, seeded with self.run.seed."
    )
    for expected in rows[resumed.counts.iteration :]:
        row = resumed.iterate()
        if names := sorted(name for name in row | expected if row.get(name) != expected.get(name)):
            raise AssertionError(
                f"At iteration {resumed.counts.iteration}, {', '.join(names)} differ. {cure}"
            )
    pairs = zip(whole.engines.learner.weights(), resumed.engines.learner.weights(), strict=True)
    if not all(ours.equal(theirs) for (_, ours), (_, theirs) in pairs):
        raise AssertionError(f"The final weights differ. {cure}")
