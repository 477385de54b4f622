"""The record of one episode, as the sampler produced it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
PER_ACTION = ("logprobs", "reference_logprobs", "returns", "advantages", "value_targets")
ARRAYS = ("tokens", "is_action", "rewards", *PER_ACTION)


class Stop(StrEnum):
    FINISHED = "finished"
    TURN_LIMIT = "turn_limit"
    CONTEXT_FULL = "context_full"
    IMAGE_TOKEN = "image_token"
    """The policy wrote an image's placeholder, which no engine can take back as text."""


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Unpadded. Of its T tokens, A were sampled; each run of sampled tokens is one turn's reply."""

    tokens: NDArray[np.int32]  # (T,)
    is_action: NDArray[np.bool_]  # (T,)
    logprobs: Floats  # (A,) under the policy that sampled them
    rewards: Floats  # (turns,) for training, so with the format penalty
    score: float  # the episode's reward without that penalty
    success: bool
    stop: Stop
    images: tuple[bytes, ...] = ()  # PNG files, in the order of their tokens
    measures: dict[str, float] = field(default_factory=dict)
    group: int = 0
    reference_logprobs: Floats | None = None  # (A,)
    returns: Floats | None = None  # (A,) less the baseline and the KL penalty
    advantages: Floats | None = None  # (A,) the returns as the loss takes them: whitened and clipped, or not
    value_targets: Floats | None = None  # (A,) what a critic should say at the start of the token's turn

    def __post_init__(self) -> None:
        if len(self.is_action) != len(self.tokens) or self.is_action[0]:
            raise ValueError("is_action must cover every token, and the first must be a prompt's")
        if len(self.rewards) != len(self.reply_lengths):
            raise ValueError(f"{len(self.rewards)} rewards for {len(self.reply_lengths)} replies")
        actions = int(self.is_action.sum())
        for name in PER_ACTION:
            values = getattr(self, name)
            if values is not None and len(values) != actions:
                raise ValueError(f"{len(values)} {name} for {actions} sampled tokens")

    @property
    def reply_lengths(self) -> NDArray[np.intp]:
        edges = np.flatnonzero(self.is_action[1:] != self.is_action[:-1])
        if len(edges) % 2:
            edges = np.append(edges, len(self.is_action) - 1)
        return edges[1::2] - edges[::2]

    @property
    def reply_starts(self) -> NDArray[np.intp]:
        """Where each reply begins among the A sampled tokens."""
        lengths = self.reply_lengths
        return np.cumsum(lengths) - lengths


@dataclass(frozen=True)
class Seen:
    """What one forward pass of the learner made of a trajectory."""

    logprobs: Floats  # (A,)
    entropy: Floats  # (A,)
    values: Floats | None = None  # (turns,) with a critic


def sampled_tokens(episodes: Iterable[Trajectory]) -> int:
    return sum(len(episode.logprobs) for episode in episodes)
