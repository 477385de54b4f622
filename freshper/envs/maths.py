"""AIME, GSM8K and GeoQA: a few attempts at one problem, each worth half the last."""

import numpy as np
from pydantic import PositiveInt

from freshper.envs.base import Observation, Split, Step, added
from freshper.envs.questions import QuestionRules, Questions
from freshper.grading import final_answer, grade


class MathsRules(QuestionRules):
    max_turns: PositiveInt = 3
    pictures: bool = False
    ordered: bool = added(False)
    """Whether the items of a list, such as `1, 2, 3`, must come in the reference's order."""


class Maths(Questions[MathsRules]):
    rules_type = MathsRules
    instructions = "Solve the problem. Put your final answer in <answer></answer>.\n"

    @property
    def shows_images(self) -> bool:
        return self.rules.pictures

    def start(self, seed: int, split: Split) -> Observation:
        return self.pose(seed, split)

    def act(self, reply: str) -> Step:
        answer = final_answer(reply)
        graded = grade(answer, self.problem.answers, self.problem.question, self.rules.ordered)
        right, misses = graded.right, self.rules.max_turns - self.turns_left - 1
        # Only the last step's measures count, so each carries the whole episode's sum.
        self._timeouts: int = graded.timeouts + (self._timeouts if misses else 0)
        return Step(
            Observation("Correct." if right else "Wrong. Try again."),
            reward=0.5**misses if right else 0.0,
            terminated=right,
            success=right,
            valid=answer is not None,
            measures={"first_attempt": float(right and misses == 0), "grading_timeouts": self._timeouts},
        )

    def solve(self) -> str:
        return f"<answer>{self.problem.answers[0]}</answer>"

    def guess(self, rng: np.random.Generator) -> str:
        problems = self.problems(self.split)
        index = rng.integers(len(problems))
        other = problems[index - 1] if problems[index] is self.problem else problems[index]
        return f"<answer>{other.answers[0]}</answer>"
