"""AIME, GSM8K and GeoQA: a few attempts at one problem, each worth half the last."""

import numpy as np
from pydantic import PositiveInt

from freshper.envs.base import Observation, Split, Step
from freshper.envs.grading import final_answer, same_value
from freshper.envs.questions import QuestionRules, Questions


class MathsRules(QuestionRules):
    max_turns: PositiveInt = 3
    pictures: bool = False


class Maths(Questions[MathsRules]):
    rules_type = MathsRules
    instructions = "Solve the problem. Put your final answer in <answer></answer>.\n"

    @property
    def shows_images(self) -> bool:
        return self.rules.pictures

    def start(self, seed: int, split: Split) -> Observation:
        self.pick(seed, split)
        image = self.problem.image
        return Observation(self.problem.question, (image(),) if image and self.shows_images else ())

    def act(self, reply: str) -> Step:
        answer = final_answer(reply)
        right = answer is not None and any(same_value(answer, wanted) for wanted in self.problem.answers)
        misses = self.rules.max_turns - self.turns_left - 1
        return Step(
            Observation("Correct." if right else "Wrong. Try again."),
            reward=0.5**misses if right else 0.0,
            terminated=right,
            success=right,
            valid=answer is not None,
            measures={"first_attempt": float(right and misses == 0)},
        )

    def solve(self) -> str:
        return f"<answer>{self.problem.answers[0]}</answer>"

    def guess(self, rng: np.random.Generator) -> str:
        problems = self.problems(self.split)
        index = rng.integers(len(problems))
        other = problems[index - 1] if problems[index] is self.problem else problems[index]
        return f"<answer>{other.answers[0]}</answer>"
