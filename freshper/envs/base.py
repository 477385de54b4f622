"""The contract between an environment and the trainer."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, wraps
from inspect import isfunction
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar, get_args

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from freshper.envs import checks
from freshper.envs.steps import Observation, Step
from freshper.errors import choose
from freshper.schema import Config

__all__ = ["Env", "Observation", "R", "Rules", "Split", "Step", "added", "split_of", "stable_hash"]

Split = Literal["train", "validation", "test"]


def added(default: Any, **bounds: Any) -> Any:
    """A rule that is newer than stored runs. Specs leave out its default, so theirs stay as they were."""
    return Field(default, exclude_if=lambda value: value == default, **bounds)


class Rules(Config):
    max_turns: PositiveInt
    format_penalty: NonNegativeFloat = 0.0
    """Taken from the training reward for an invalid reply; never from the score."""


R = TypeVar("R", bound=Rules)


class Env(ABC, Generic[R]):
    """One episode at a time. Subclasses write `start` and `act`; this class counts the turns."""

    rules_type: ClassVar[type[Rules]] = Rules
    instructions: str = ""
    """The fixed text that opens every episode."""
    turn_cost: float = 0.0
    """What each unused turn costs an episode that runs out of context."""
    trains_on_validation: bool = False
    """Set for a run that never validates. Data then keeps its validation problems in `train`."""
    only_tests: bool = False
    """Set by the trainer for a named test set, of whose data nothing is held out for training."""
    reply_ids: Sequence[int] | None = None
    """The tokens of the reply that `step` is given, where a model wrote it."""

    def __init_subclass__(cls, **keys: Any) -> None:
        """An override skips the checks in `reset` and `step`, so its result is checked too."""
        super().__init_subclass__(**keys)
        for name in _RESULTS.keys() & vars(cls).keys():
            method = vars(cls)[name]
            if isinstance(method, classmethod | staticmethod):
                setattr(cls, name, type(method)(_checking(method.__func__, cls, name)))
            elif isfunction(method):
                setattr(cls, name, _checking(method, cls, name))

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
        self.turns_left = self.rules.max_turns
        first = self.start(seed, choose("split", split, get_args(Split)))  # type: ignore[arg-type]
        name = type(self).__name__
        first = checks.checked(f"{name}.start", first, checks.observation)
        checks.checked(name, self.turn_cost, partial(checks.reward, what="turn_cost"))
        instructions = checks.checked(name, self.instructions, partial(checks.text, what="instructions"))
        return replace(first, text=instructions + first.text)

    def step(self, reply: str) -> Step:
        if self.turns_left == 0:
            raise RuntimeError("No episode is under way: call reset() first.")
        self.turns_left -= 1
        step = checks.checked(f"{type(self).__name__}.act", self.act(reply), checks.step)
        if step.terminated or step.truncated:
            self.turns_left = 0
        elif self.turns_left == 0:
            return replace(step, truncated=True)
        return step

    @classmethod
    def step_all(cls, envs: Sequence[Self], replies: Sequence[str]) -> list[Step]:
        """One turn of many episodes. Override it to batch a slow tool."""
        return [env.step(reply) for env, reply in zip(envs, replies, strict=True)]

    @classmethod
    def defines_success(cls, rules: R) -> bool:
        """Say so if `Step.success` has a meaning even where reports show the score. Some methods need it."""
        return False

    @property
    def shows_images(self) -> bool:
        return False

    @property
    def needs_lock_step(self) -> bool:
        """Whether `step_all` must see whole turns. Otherwise `env_threads` gives it one episode at a time."""
        return False

    def prepare(self) -> dict[str, str]:
        """Fetch and check whatever episodes will need, and return a fingerprint of each part."""
        return {}

    def count_problems(self, split: Split) -> int | None:
        """How many the split has, if seeds from 0 go through them in turn. None where they are drawn anew."""
        return None

    def solve(self) -> str | None:
        """The best next reply, or None if the episode is lost. Only a warm start needs it."""
        raise NotImplementedError

    def guess(self, rng: np.random.Generator) -> str | None:
        """A well-formed but arbitrary reply, so that a warm start also sees what follows a mistake."""
        return None


_RESULTS: dict[str, Callable[[Any], object]] = {
    "reset": checks.observation,
    "step": checks.step,
    "step_all": lambda steps: [checks.step(step) for step in checks.items(steps)],
    "prepare": checks.fingerprints,
    "count_problems": checks.count,
    "solve": checks.reply,
    "guess": checks.reply,
}


def _checking(method: Callable[..., object], owner: type, name: str) -> Callable[..., object]:
    @wraps(method)
    def call(*arguments: Any, **keys: Any) -> object:
        who = f"{owner.__name__}.{name}"
        result = checks.checked(who, method(*arguments, **keys), _RESULTS[name])
        if name == "step_all" and not keys:  # its last argument is the replies
            checks.checked(who, result, partial(checks.items, count=len(arguments[-1])))
        return result

    return call


def split_of(problem: str) -> Split:
    """A problem's own hash decides, so no seed can lead a test problem into training."""
    tenth = stable_hash(problem) % 10
    return "test" if tenth == 0 else "validation" if tenth == 1 else "train"


def stable_hash(text: str) -> int:
    """The same 64-bit number in every process, unlike `hash`."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
