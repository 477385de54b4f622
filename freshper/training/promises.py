"""Checks of what the docs ask of a user's code, where a broken promise would change results unseen."""

import logging
from collections import deque
from collections.abc import Iterable

from freshper.alarms import read_warnings
from freshper.config.spec import RunSpec
from freshper.envs import env_factory
from freshper.errors import UserError
from freshper.plugins import Part
from freshper.runs.folder import RunFolder

log = logging.getLogger(__name__)
_UNSAVED = "changes during training, but checkpoints hold no attribute of a class"


def check_start_repeats(spec: RunSpec) -> None:
    """Otherwise arms are evaluated on different problems, and a group's episodes share none."""
    if spec.environment.startswith("freshper."):
        return
    new_env = env_factory(spec)
    for seed in range(2):
        first, second = (new_env().reset(seed, spec.eval_split) for _ in range(2))
        if first != second:
            raise UserError(
                f"{spec.environment}: start gave two different observations for the seed {seed}: "
                f"{first.text[-80:]!r} and {second.text[-80:]!r}. Draw each problem from a generator of its "
                "own, such as random.Random(f'{split} {seed}')."
            )


class ClassState:
    """Notices a part that keeps state on its class, which a resumed run would have lost."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self._classes = {kind for part in parts for kind in type(part).__mro__}
        self._at_first = self._read()

    def warn_of_changes(self) -> None:
        for name, value in self._read().items():
            if repr(value) != repr(self._at_first.get(name)):  # NaN equals nothing
                log.warning("Warning: %s %s, so this run cannot resume. Create it in setup.", name, _UNSAVED)
                self._classes = set()  # once is enough

    def _read(self) -> dict[str, float]:
        """Each number, and each container's length."""
        return {
            f"{kind.__name__}.{name}": value if isinstance(value, int | float) else len(value)
            for kind in self._classes
            for name, value in vars(kind).items()
            if isinstance(value, int | float | list | dict | set | deque) and not name.startswith("__")
        }


def check_resumable(folder: RunFolder) -> None:
    if lost := [warning for warning in read_warnings(folder.path) if _UNSAVED in warning]:
        raise UserError(f"{lost[0]} Then delete {folder.path} to train the run again.")
