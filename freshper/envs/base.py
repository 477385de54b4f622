"""The contract between an environment and the trainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from inspect import isfunction
from typing import Any, ClassVar, Generic, Self, TypeVar, get_args

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from freshper import checks
from freshper.data.splits import Split
from freshper.envs.steps import (
    Observation,
    Step,
    check_count,
    check_fingerprints,
    check_observation,
    check_reply,
    check_step,
    check_steps,
)
from freshper.errors import choose
from freshper.schema import Config

__all__ = ["Env", "Observation", "R", "Rules", "Split", "Step"]


class Rules(Config):
    max_turns: PositiveInt
    """How many replies an episode may take. An invalid reply uses up a turn too."""
    format_penalty: NonNegativeFloat = 0.0
    """What an invalid reply takes from the training reward. The reported score is not affected."""


R = TypeVar("R", bound=Rules)


class Env(ABC, Generic[R]):
    """Plays one episode at a time. Subclasses write `start` and `act`, and this class counts the turns."""

    rules_type: ClassVar[type[Rules]] = Rules
    instructions: str = ""
    """The fixed text that opens every episode."""
    turn_cost: float = 0.0
    """What each unused turn costs an episode that runs out of context."""
    trains_on_validation: bool = False
    """Whether the run never validates, so that data keeps its validation problems in `train`."""
    only_tests: bool = False
    """Whether this is a named test set, of whose data nothing is held out for training."""
    reply_ids: Sequence[int] | None = None
    """The tokens of the reply that `step` is given, where a model wrote it."""

    def __init__(self, rules: R) -> None:
        self.rules = rules
        self.turns_left = 0

    @abstractmethod
    def start(self, seed: int, split: Split) -> Observation:
        """Set up the problem that `seed` picks from `split`."""

    @abstractmethod
    def act(self, reply: str) -> Step:
        """Apply one reply. `turns_left` already counts it."""

    def reset(self, seed: int = 0, split: Split = "train") -> Observation:
        name = type(self).__name__
        self.turns_left = self.rules.max_turns
        first = self.start(seed, choose("split", split, get_args(Split)))  # type: ignore[arg-type]
        first = check_observation(first, f"{name}.start")
        checks.reward(self.turn_cost, f"{name}: turn_cost")
        instructions = checks.text(self.instructions, f"{name}: instructions")
        return replace(first, text=instructions + first.text)

    def step(self, reply: str) -> Step:
        if self.turns_left == 0:
            raise RuntimeError("No episode is under way: call reset() first.")
        self.turns_left -= 1
        step = check_step(self.act(reply), f"{type(self).__name__}.act")
        if step.terminated or step.truncated:
            self.turns_left = 0
        elif self.turns_left == 0:
            step = replace(step, truncated=True)
        return step

    @classmethod
    def step_all(cls, envs: Sequence[Self], replies: Sequence[str]) -> list[Step]:
        """Apply one turn of many episodes. Override it to batch a slow tool."""
        return [env.step(reply) for env, reply in zip(envs, replies, strict=True)]

    @classmethod
    def defines_success(cls, rules: R) -> bool:
        """Return whether `Step.success` has a meaning although reports show the score."""
        return False

    @property
    def shows_images(self) -> bool:
        return False

    @property
    def needs_lock_step(self) -> bool:
        """Return whether `step_all` must see whole turns. Otherwise `env_threads` gives it one episode."""
        return False

    def prepare(self) -> dict[str, str]:
        """Fetch and check whatever episodes will need, and return a fingerprint of each part."""
        return {}

    def count_problems(self, split: Split) -> int | None:
        """Return the split's size if seeds from 0 go through it in turn, or None if problems are drawn."""
        return None

    def solve(self) -> str | None:
        """Return the best next reply, or None if the episode is lost. Only a warm start needs it."""
        raise NotImplementedError

    def guess(self, rng: np.random.Generator) -> str | None:
        """Return a well-formed but arbitrary reply, so that a warm start also sees what follows a mistake."""
        return None

    def __init_subclass__(cls, **keywords: Any) -> None:
        """Wrap each method that the subclass overrides in a check of its result."""
        super().__init_subclass__(**keywords)
        for name in _RESULT_CHECKS.keys() & vars(cls).keys():
            method = vars(cls)[name]
            if isinstance(method, classmethod | staticmethod):
                setattr(cls, name, type(method)(_with_check(method.__func__, cls, name)))
            elif isfunction(method):
                setattr(cls, name, _with_check(method, cls, name))


_RESULT_CHECKS: dict[str, Callable[[Any, str], object]] = {
    "reset": check_observation,
    "step": check_step,
    "step_all": check_steps,
    "prepare": check_fingerprints,
    "count_problems": check_count,
    "solve": check_reply,
    "guess": check_reply,
}


def _with_check(method: Callable[..., object], owner: type, name: str) -> Callable[..., object]:
    full_name = f"{owner.__name__}.{name}"

    @wraps(method)
    def call(*arguments: Any, **keywords: Any) -> object:
        result = _RESULT_CHECKS[name](method(*arguments, **keywords), full_name)
        if name == "step_all" and not keywords:
            replies = arguments[-1]
            checks.items(result, f"{full_name}: the result", count=len(replies))
        return result

    return call
