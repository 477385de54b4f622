"""The contract between an environment and the trainer."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Generic, Literal, Self, TypeVar, get_args

import numpy as np
from PIL.Image import Image
from pydantic import NonNegativeFloat, PositiveInt

from freshper.errors import choose
from freshper.schema import Config

Split = Literal["train", "validation", "test"]


@dataclass(frozen=True)
class Observation:
    text: str
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class Step:
    observation: Observation
    reward: float
    terminated: bool = False
    truncated: bool = False
    success: bool = False
    valid: bool = True
    measures: Mapping[str, float] = field(default_factory=dict)
    """Further figures to report. Those of an episode's last step count."""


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
        return Observation(self.instructions + first.text, first.images)

    def step(self, reply: str) -> Step:
        if self.turns_left == 0:
            raise RuntimeError("No episode is under way: call reset() first.")
        self.turns_left -= 1
        step = self.act(reply)
        if step.terminated or step.truncated:
            self.turns_left = 0
        elif self.turns_left == 0:
            return replace(step, truncated=True)
        return step

    @classmethod
    def step_all(cls, envs: Sequence[Self], replies: Sequence[str]) -> list[Step]:
        """One turn of many episodes. Override it to batch a slow tool."""
        return [env.step(reply) for env, reply in zip(envs, replies, strict=True)]

    @property
    def shows_images(self) -> bool:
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


def stable_hash(text: str) -> int:
    """The same 64-bit number in every process, unlike `hash`."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
