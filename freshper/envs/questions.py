"""The base of the environments whose problems come from data."""

import json
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, field_validator

from freshper.data import Problem, templates
from freshper.data.layout import Columns, Layout
from freshper.data.loading import Data, Skip, load
from freshper.data.pictures import Picture
from freshper.data.problem import as_json
from freshper.data.prompts import MAX_QUESTION_LENGTH
from freshper.data.sources import Generated, Source
from freshper.envs.base import Env, Observation, Rules, Split, added


def _which_rows(typed: object) -> object:
    if isinstance(typed, bool):
        return "train" if typed else None
    return typed.lower() if isinstance(typed, str) else typed


class QuestionRules(Rules):
    data: Source
    held_out: float = Field(default=0.2, gt=0, lt=1)
    """The share kept for testing, where the source has no test split."""
    columns: Columns = added(Columns())
    skip_unusable: Annotated[Skip, BeforeValidator(_which_rows)] = added(None)
    """Skip and count the rows that cannot be used: those of the training data, or `all`, test rows too."""
    system_prompt: str | None = added(None, max_length=MAX_QUESTION_LENGTH)
    prompt_template: str | None = added(None, max_length=MAX_QUESTION_LENGTH)

    @field_validator("prompt_template")
    @classmethod
    def _fills_a_column(cls, template: str | None) -> str | None:
        if template is not None and not templates.fields(template):
            raise ValueError("names no column, so every prompt would be the same. Add one, as in {question}")
        return template


R = TypeVar("R", bound=QuestionRules)


class Questions(Env[R]):
    problem: Problem
    split: Split

    @classmethod
    def defines_success(cls, rules: R) -> bool:
        return True

    @property
    def layout(self) -> Layout:
        return Layout(self.shows_images, self.rules.columns, self.rules.prompt_template)

    def problems(self, split: Split) -> list[Problem]:
        if self.trains_on_validation and not isinstance(self.rules.data, Generated):
            return self.data.splits.without_validation(split)
        return self.data.splits[split]

    def pick(self, seed: int, split: Split) -> None:
        problems = self.problems(split)
        self.problem, self.split = problems[seed % len(problems)], split

    def pose(self, seed: int, split: Split) -> Observation:
        self.pick(seed, split)
        problem = self.problem
        images = (problem.image(),) if problem.image and self.shows_images else ()
        return Observation(problem.question, images, self.system_message(problem), problem.history)

    def system_message(self, problem: Problem) -> str:
        return "\n\n".join(filter(None, dict.fromkeys([self.rules.system_prompt, problem.system])))

    def count_problems(self, split: Split) -> int:
        return len(self.problems(split))

    def prepare(self) -> dict[str, str]:
        return {"data": self.data.splits.fingerprint}

    @cached_property
    def data(self) -> Data:
        held_out = None if self.only_tests else self.rules.held_out
        return load(self.rules.data, self.layout, held_out, self.rules.skip_unusable)


def describe(env: Questions[Any]) -> Iterator[dict[str, object]]:
    """Every usable row of the source as it was understood, in the source's order."""
    for problem in env.data.rows:
        before = {"system": env.system_message(problem), "history": problem.history}
        row: dict[str, object] = {key: value for key, value in before.items() if value}
        row["question"] = problem.question
        if problem.row is None:
            row["answers"] = list(problem.answers)
        else:
            row |= {"ground_truth": json.loads(as_json(problem.ground_truth)), "columns": list(problem.row)}
        if problem.image:
            row["image"] = (
                problem.image.name if isinstance(problem.image, Picture) else problem.key or "generated"
            )
        yield row
