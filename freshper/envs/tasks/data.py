"""A task made of data and, if the setting names any, reward functions. Without one it is graded as maths."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import JsonValue, PositiveInt, field_validator, model_validator

from freshper.data.layout import QUESTION, Layout
from freshper.envs.base import Observation, Split, Step
from freshper.envs.maths import Maths, MathsRules
from freshper.envs.tasks.rewards import Attempt, Reward, Score
from freshper.errors import UserError
from freshper.schema import listed

_PROMPT_FIRST = tuple(dict.fromkeys(["prompt", *QUESTION]))  # as verl and TRL read a row
_WAYS_TO_ANSWER = ("<answer>{}</answer>", "\\boxed{{{}}}", "#### {}", "Answer: {}", "{}")


class DataRules(MathsRules):
    max_turns: PositiveInt = 1
    reward: dict[str, float] = {}
    """The weight of each function, by its import path. One path, or a list, gives weights of 1."""
    reward_kwargs: dict[str, JsonValue] = {}
    success_at: float | None = None
    """The reward that counts as success. By default, the sum of the positive weights."""
    conversational: bool | None = None
    """Whether TRL's functions get messages or text. By default messages, if the prompt is or has any."""

    @field_validator("reward", mode="before")
    @classmethod
    def _weighted(cls, typed: object) -> object:
        if isinstance(typed, Mapping):
            return typed
        paths = [] if typed is None else listed(typed)
        if not all(isinstance(path, str) for path in paths) or len(set(paths)) < len(paths):
            raise ValueError("expected module:function, a list of different ones, or a weight for each")
        return dict.fromkeys(paths, 1.0)

    @model_validator(mode="after")
    def _rewards_fit(self) -> Self:
        try:
            functions = self.functions
        except UserError as error:
            raise ValueError(f"reward: {error}") from None
        for keyword in self.reward_kwargs:
            if not any(function.takes(keyword) for function in functions):
                raise ValueError(f"reward_kwargs: no reward function takes '{keyword}'. Remove it")
        if functions and self.max_turns > 1:
            raise ValueError("max_turns: a reward function scores one reply. For more, write an environment")
        if not functions and (self.success_at, self.conversational) != (None, None):
            raise ValueError("success_at and conversational need 'reward: module:function'")
        return self

    @cached_property
    def functions(self) -> list[Reward]:
        return [Reward(path, self.reward_kwargs) for path in self.reward]


class DataTask(Maths):
    rules_type = DataRules
    rules: DataRules

    def __init__(self, rules: DataRules) -> None:
        super().__init__(rules)
        self._scored: Step | None = None
        if rules.reward or rules.prompt_template:  # then the user says how to answer
            self.instructions = ""

    @classmethod
    def defines_success(cls, rules: MathsRules) -> bool:
        return not (isinstance(rules, DataRules) and rules.reward and rules.success_at is None)

    @property
    def layout(self) -> Layout:
        layout = replace(super().layout, questions=_PROMPT_FIRST)
        if any(function.takes_ground_truth for function in self.rules.functions):
            return replace(layout, reward_takes="ground_truth")
        return replace(layout, reward_takes="row" if self.rules.reward else None)

    @property
    def needs_lock_step(self) -> bool:
        """A function that takes lists may compare the replies."""
        return any(function.takes_lists for function in self.rules.functions)

    def prepare(self) -> dict[str, str]:
        for function in self.rules.functions:
            for problem in self.data.rows:
                function.check_row(problem)
        return super().prepare()

    def start(self, seed: int, split: Split) -> Observation:
        self._scored = None
        return super().start(seed, split)

    def act(self, reply: str) -> Step:
        if not self.rules.reward:
            return super().act(reply)
        return self._scored or self._judge([self._attempt(reply)])[0]

    @classmethod
    def step_all(cls, envs: Sequence[Self], replies: Sequence[str]) -> list[Step]:
        """A function sees the whole turn at once, in the order of the episodes."""
        if envs and envs[0].rules.reward and all(env.rules == envs[0].rules for env in envs):
            attempts = [env._attempt(reply) for env, reply in zip(envs, replies, strict=True)]
            for env, step in zip(envs, envs[0]._judge(attempts), strict=True):
                env._scored = step
        return super().step_all(envs, replies)

    def solve(self) -> str:
        if not self.rules.reward:
            return super().solve()
        for reply in (way.format(answer) for answer in self.problem.answers for way in _WAYS_TO_ANSWER):
            if self._judge([self._attempt(reply)])[0].success:
                return reply
        raise UserError(
            f"warm_start: no plain statement of the answer of {self.problem.place} succeeds, so there is "
            "nothing to imitate. Name a pretrained model and set 'warm_start: null'."
        )

    def guess(self, rng: np.random.Generator) -> str | None:  # type: ignore[override]
        """A mistake only teaches where another attempt follows."""
        return super().guess(rng) if self.rules.max_turns > 1 else None

    def _attempt(self, reply: str) -> Attempt:
        problem, system = self.problem, self.system_message(self.problem)
        messages = [{"role": "system", "content": system}] if system else []
        for asked, replied in problem.history:
            messages += [{"role": "user", "content": asked}, {"role": "assistant", "content": replied}]
        messages.append({"role": "user", "content": problem.question})
        as_messages = self.rules.conversational
        if as_messages is None:
            as_messages = problem.is_chat or len(messages) > 1
        return Attempt(problem, messages if as_messages else problem.question, reply, self.reply_ids)

    def _judge(self, attempts: Sequence[Attempt]) -> list[Step]:
        by_attempt = zip(*(function(attempts) for function in self.rules.functions), strict=True)
        return [self._summed(attempt, scores) for attempt, scores in zip(attempts, by_attempt, strict=True)]

    def _summed(self, attempt: Attempt, scores: Sequence[Score]) -> Step:
        weights = self.rules.reward
        values = {path: s.value for path, s in zip(weights, scores, strict=True) if s.value is not None}
        if not values:
            raise UserError(
                f"reward: {' and '.join(weights)} returned None for {attempt.problem.place}, so the reply "
                f"{attempt.reply!r:.100} has no reward. Return a number, or remove the row."
            )
        reward = math.fsum(weights[path] * value for path, value in values.items())
        enough = self.rules.success_at
        verdicts = [score.success for score in scores if score.success is not None and enough is None]
        if enough is None:
            enough = math.fsum(max(weights[path], 0) for path in values)
        success = all(verdicts) if verdicts else reward >= enough or math.isclose(reward, enough)
        measures = {name: figure for score in scores for name, figure in score.measures.items()}
        if len(weights) > 1:
            measures |= {f"reward_{path.rpartition(':')[2]}": value for path, value in values.items()}
        return Step(Observation(""), reward, terminated=True, success=success, measures=measures)
