"""The base of the environments whose problems come from data."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeVar

from pydantic import Field

from freshper.envs.base import Env, Rules, Split
from freshper.envs.data import Problem
from freshper.envs.data.loading import load
from freshper.envs.data.pictures import Picture
from freshper.envs.data.reading import read
from freshper.envs.data.sources import Source
from freshper.envs.data.splits import Splits


class QuestionRules(Rules):
    data: Source
    held_out: float = Field(default=0.2, gt=0, lt=1)
    """The share kept for testing, where the source has no test split."""


R = TypeVar("R", bound=QuestionRules)


class Questions(Env[R]):
    problem: Problem
    split: Split

    def problems(self, split: Split) -> list[Problem]:
        """The first call for `validation` takes those problems out of `train` for the whole process,
        so a run that validates should ask before it trains. Generated data has them out from the start."""
        return self._splits[split]

    def pick(self, seed: int, split: Split) -> None:
        problems = self.problems(split)
        self.problem, self.split = problems[seed % len(problems)], split

    def count_problems(self, split: Split) -> int:
        return len(self.problems(split))

    def prepare(self) -> dict[str, str]:
        return {"data": self._splits.fingerprint()}

    @cached_property
    def _splits(self) -> Splits:
        return load(self.rules.data, self.shows_images, self.rules.held_out)


def describe(env: Questions[Any]) -> Iterator[dict[str, object]]:
    """Every row of the source as it was understood, in the source's order."""
    train, test = read(env.rules.data, env.shows_images)
    for problem in train + test:
        row: dict[str, object] = {"question": problem.question, "answers": list(problem.answers)}
        if problem.image:
            row["image"] = (
                problem.image.name if isinstance(problem.image, Picture) else problem.key or "generated"
            )
        yield row
