"""A task made of data and, if the setting names any, reward functions. Without one it is graded as maths."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
from pydantic import JsonValue, PositiveInt, field_validator, model_validator

from freshper.data.sources import Layout
from freshper.envs.base import Observation, Step
from freshper.envs.maths import Maths, MathsRules
from freshper.envs.tasks.rewards import Attempt, RewardFunction, Score
from freshper.errors import UserError
from freshper.schema import listed

_PROMPT_FIRST = ("prompt", "question", "problem", "query")  # verl and TRL read `prompt`.
_ANSWER_FORMATS = ("<answer>{}</answer>", "\\boxed{{{}}}", "#### {}", "Answer: {}", "{}")


class DataRules(MathsRules):
    max_turns: PositiveInt = 1
    """How many attempts the policy has. With a reward function it must be 1."""
    reward: dict[str, float] = {}
    """A reward function written for verl or TRL, as `module:function`, a list of them to add up, or a weight
    for each, as in `{"a:right": 1, "a:tidy": 0.2}`. Without one, replies are graded as maths."""
    reward_kwargs: dict[str, JsonValue] = {}
    """Further keyword arguments for the reward functions that take them."""
    success_at: float | None = None
    """The reward from which an episode counts as a success. By default a function's own `success` or `acc`
    decides, or else the sum of the positive weights."""
    conversational: bool | None = None
    """Whether TRL's functions get lists of messages rather than text. By default they do if the prompt is a
    list of messages or has a system message."""

    @field_validator("reward", mode="before")
    @classmethod
    def _add_weights(cls, typed: object) -> object:
        if isinstance(typed, Mapping):
            return typed
        paths = [] if typed is None else listed(typed)
        if not all(isinstance(path, str) for path in paths) or len(set(paths)) < len(paths):
            raise ValueError("expected module:function, a list of different ones, or a weight for each")
        return dict.fromkeys(paths, 1.0)

    @model_validator(mode="after")
    def _check_functions(self) -> Self:
        try:
            functions = self.functions
        except UserError as error:
            raise ValueError(f"reward: {error}") from None
        for keyword in self.reward_kwargs:
            if not any(function.takes(keyword) for function in functions):
                raise ValueError(f"reward_kwargs: no reward function takes '{keyword}'. Remove it")
        if functions and self.max_turns > 1:
            raise ValueError("max_turns: a reward function scores one reply. For more, write an environment")
        if not functions and (self.success_at is not None or self.conversational is not None):
            raise ValueError("success_at and conversational need 'reward: module:function'")
        return self

    @cached_property
    def functions(self) -> list[RewardFunction]:
        return [RewardFunction(path, self.reward_kwargs) for path in self.reward]


class DataTask(Maths):
    rules_type = DataRules
    rules: DataRules

    def __init__(self, rules: DataRules) -> None:
        super().__init__(rules)
        self._scored_in_batch: Step | None = None
        if rules.reward or rules.prompt_template:  # Then the user's prompt says how to answer.
            self.instructions = ""

    @classmethod
    def defines_success(cls, rules: MathsRules) -> bool:
        assert isinstance(rules, DataRules)
        return not rules.reward or rules.success_at is not None

    @property
    def layout(self) -> Layout:
        layout = replace(super().layout, usual_question=_PROMPT_FIRST)
        if any(function.takes_ground_truth for function in self.rules.functions):
            return replace(layout, reward_takes="ground_truth")
        return replace(layout, reward_takes="row") if self.rules.reward else layout

    @property
    def needs_lock_step(self) -> bool:
        """Return whether a function takes lists, and so may compare the replies."""
        return any(function.takes_lists for function in self.rules.functions)

    def prepare(self) -> dict[str, str]:
        for function in self.rules.functions:
            for problem in self.data.rows:
                function.check_columns(problem)
        return super().prepare()

    def notes(self) -> list[str]:
        return self.data.notes if self.rules.reward else super().notes()

    def act(self, reply: str) -> Step:
        if not self.rules.reward:
            return super().act(reply)
        step, self._scored_in_batch = self._scored_in_batch, None
        return step or self._score([self._attempt(reply)])[0]

    @classmethod
    def step_all(cls, envs: Sequence[Self], replies: Sequence[str]) -> list[Step]:
        """Give each function the whole turn at once, in the order of the episodes."""
        if envs and envs[0].rules.reward and all(env.rules == envs[0].rules for env in envs):
            attempts = [env._attempt(reply) for env, reply in zip(envs, replies, strict=True)]
            for env, step in zip(envs, envs[0]._score(attempts), strict=True):
                env._scored_in_batch = step
        return super().step_all(envs, replies)

    def solve(self) -> str:
        if not self.rules.reward:
            return super().solve()
        for answer, answer_format in product(self.problem.answers, _ANSWER_FORMATS):
            reply = answer_format.format(answer)
            if self._score([self._attempt(reply)])[0].success:
                return reply
        raise UserError(
            f"warm_start: no plain statement of the answer of {self.problem.place} succeeds, so there is "
            "nothing to imitate. Name a pretrained model and set 'warm_start: null'."
        )

    def guess(self, rng: np.random.Generator) -> str | None:
        """Return a wrong answer only if another attempt follows, since otherwise it teaches nothing."""
        return super().guess(rng) if self.rules.max_turns > 1 else None

    def _attempt(self, reply: str) -> Attempt:
        problem = self.problem
        system = self.system_message(problem)
        messages = [{"role": "system", "content": system}] if system else []
        for user, assistant in problem.history:
            messages += [{"role": "user", "content": user}, {"role": "assistant", "content": assistant}]
        messages.append({"role": "user", "content": problem.question})
        as_messages = self.rules.conversational
        if as_messages is None:
            as_messages = problem.is_chat or len(messages) > 1
        prompt = messages if as_messages else problem.question
        return Attempt(problem, problem.row or {}, prompt, reply, self.reply_ids)

    def _score(self, attempts: Sequence[Attempt]) -> list[Step]:
        by_function = [function(attempts) for function in self.rules.functions]
        return [self._add_up(*each) for each in zip(attempts, *by_function, strict=True)]

    def _add_up(self, attempt: Attempt, *scores: Score) -> Step:
        weights = self.rules.reward
        by_path = zip(weights, scores, strict=True)
        values = {path: score.value for path, score in by_path if score.value is not None}
        if not values:
            raise UserError(
                f"reward: {' and '.join(weights)} returned None for {attempt.problem.place}, so the reply "
                f"{attempt.reply!r:.100} has no reward. Return a number, or remove the row."
            )
        reward = math.fsum(weights[path] * value for path, value in values.items())

        verdicts = [score.success for score in scores if score.success is not None]
        full_reward = math.fsum(max(weights[path], 0) for path in values)
        level = full_reward if self.rules.success_at is None else self.rules.success_at
        if verdicts and self.rules.success_at is None:
            success = all(verdicts)
        else:
            success = reward >= level or math.isclose(reward, level)

        measures = {name: figure for score in scores for name, figure in score.measures.items()}
        if len(weights) > 1:
            measures |= {f"reward_{path.rpartition(':')[2]}": value for path, value in values.items()}
        lines = []
        for (path, weight), score in zip(weights.items(), scores, strict=True):
            outcome = "does not apply" if score.value is None else f"returned {score.value:g}"
            lines.append(f"{path} {outcome}." if weight == 1 else f"{path} (weight {weight:g}) {outcome}.")
            lines += [f"{name}: {text}" for name, text in score.texts.items()]
        note = "\n".join(lines)
        return Step(Observation(""), reward, terminated=True, success=success, measures=measures, note=note)
