"""What a trial trains: an environment that needs no data, and a method that tries the engines hard."""

import os
import signal
from collections.abc import Sequence
from string import ascii_lowercase
from typing import Self

import numpy as np
from PIL import Image
from pydantic import NonNegativeInt, PositiveInt

from freshper.envs import Env, Observation, Rules, Step
from freshper.envs.base import Split
from freshper.methods import FreshPER, Trainer, Trajectory

PROMPT_LETTERS = 64
_PIXELS_PER_TOKEN = 28 * 28
_FRAME_TOKENS = 8  # what the chat template adds to a turn, at most


def _letters(rng: np.random.Generator, count: int) -> str:
    return "".join(rng.choice(list(ascii_lowercase), count))


class WorkloadRules(Rules):
    long_letters: PositiveInt
    picture_side: NonNegativeInt

    @classmethod
    def filling(cls, context: int, reply_tokens: int, picture_side: int) -> Self:
        """Two turns, with a long episode that all but fills the context. A letter is a token."""
        turn = picture_side**2 // _PIXELS_PER_TOKEN + reply_tokens + _FRAME_TOKENS
        taken = len(Workload.instructions) + PROMPT_LETTERS + 2 * turn
        return cls(max_turns=2, long_letters=max(1, context - taken), picture_side=picture_side)


class Workload(Env[WorkloadRules]):
    """Of the episodes that a rank plays together, the first is long and every other one is rewarded."""

    rules_type = WorkloadRules
    # Longer than a block of vLLM's prefix cache, so that a cache that outlives its weights is read.
    instructions = _letters(np.random.default_rng(0), 160)
    place = 0

    @property
    def shows_images(self) -> bool:
        return self.rules.picture_side > 0

    def start(self, seed: int, split: Split) -> Observation:
        self.rng = np.random.default_rng(seed)
        return self._noise(PROMPT_LETTERS)

    @classmethod
    def step_all(cls, envs: Sequence[Self], replies: Sequence[str]) -> list[Step]:
        for place, env in enumerate(envs):
            env.place = place
        return super().step_all(envs, replies)

    def act(self, reply: str) -> Step:
        letters = PROMPT_LETTERS if self.place else self.rules.long_letters
        return Step(self._noise(letters), reward=self.place % 2)

    def _noise(self, letters: int) -> Observation:
        side = self.rules.picture_side
        pixels = self.rng.integers(256, size=(side, side, 3), dtype=np.uint8)
        return Observation(_letters(self.rng, letters), (Image.fromarray(pixels),) if side else ())


class ScoresLast(FreshPER):
    """It ends each iteration with a pass without gradients, after which ZeRO-3 must still give its weights.

    The next iteration scores the same episodes again, which shows whether a resumed run has the same weights.
    """

    class Keys(FreshPER.Keys):
        stop_after: PositiveInt | None = None
        """The iteration in which it gives the run notice, as SLURM would."""

    keys: Keys

    def setup(self) -> None:
        super().setup()
        self.scored: list[Trajectory] = []
        self.logprobs, self.drift = np.zeros(0, np.float32), 0.0

    def iterate(self, trainer: Trainer) -> None:
        if self.scored:
            self.drift = float(np.abs(self._score(trainer) - self.logprobs).mean())
        super().iterate(trainer)
        self.scored = list(self.buffer.sample(self.run.batch_size, trainer.step).items)
        self.logprobs = self._score(trainer)
        if trainer.iteration == self.keys.stop_after:
            os.kill(os.getpid(), signal.SIGTERM)

    def metrics(self) -> dict[str, float]:
        return {**super().metrics(), "drift": self.drift}

    def _score(self, trainer: Trainer) -> np.ndarray:
        return np.concatenate([output.logprobs for output in trainer.score(self.scored)])
