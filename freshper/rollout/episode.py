"""An episode under way: the chat so far, growing into a trajectory."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from freshper.envs import Env, Step
from freshper.rollout.chat import Prompt
from freshper.trajectory import Stop, Trajectory


@dataclass
class Episode:
    env: Env[Any]
    group: int = 0
    problem: int | None = None
    tokens: list[int] = field(default_factory=list)
    is_action: list[bool] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    images: list[bytes] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    stop: Stop | None = None
    cut_replies: int = 0
    """Those that ran out of tokens."""

    def add_observation(self, prompt: Prompt) -> None:
        self.tokens += prompt.tokens
        self.is_action += [False] * len(prompt.tokens)
        self.images += prompt.images

    def add_response(
        self, tokens: Sequence[int], logprobs: Sequence[float], step: Step, is_cut: bool = False
    ) -> None:
        self.tokens += tokens
        self.is_action += [True] * len(tokens)
        self.logprobs += logprobs
        self.steps.append(step)
        self.cut_replies += is_cut
        if (step.terminated or step.truncated) and self.cut_replies:
            self.stop = Stop.REPLY_CUT
        elif step.terminated or step.truncated:
            self.stop = Stop.FINISHED if step.terminated else Stop.TURN_LIMIT

    def trajectory(self) -> Trajectory:
        assert self.stop is not None
        rewards = np.array([step.reward for step in self.steps], np.float64)
        # An episode cut short pays for its unused turns, so that long replies gain nothing.
        rewards[-1] -= self.env.turn_cost * self.env.turns_left
        valid = np.array([step.valid for step in self.steps])
        return Trajectory(
            tokens=np.array(self.tokens, np.int32),
            is_action=np.array(self.is_action),
            logprobs=np.array(self.logprobs, np.float32),
            rewards=(rewards - self.env.rules.format_penalty * ~valid).astype(np.float32),
            score=float(rewards.sum()),
            success=bool(self.steps[-1].success),
            stop=self.stop,
            images=tuple(self.images),
            measures={
                "valid": float(valid.mean()),
                "cut_replies": self.cut_replies / len(self.steps),
                "cut_episodes": float(self.stop == Stop.CONTEXT_FULL),
            }
            | {name: float(value) for name, value in self.steps[-1].measures.items()},
            group=self.group,
            problem=self.problem,
        )
