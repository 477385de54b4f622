"""AIME, GSM8K and GeoQA: a few attempts at one problem, each worth half the last."""

import numpy as np
from pydantic import PositiveInt

from freshper.envs.base import Observation, Step
from freshper.envs.questions import QuestionRules, Questions
from freshper.grading.compare import explain, grade, is_readable
from freshper.grading.extraction import final_answer
from freshper.schema import omitted_if_default


class MathsRules(QuestionRules):
    max_turns: PositiveInt = 3
    """How many attempts the policy has. A right answer earns 1, halved for each miss before it."""
    pictures: bool = False
    """Whether each row's picture is shown with its question, which needs a vision model."""
    ordered: bool = omitted_if_default(False)
    """Whether the items of a list, such as `1, 2, 3`, must come in the reference's order."""


class Maths(Questions[MathsRules]):
    rules_type = MathsRules
    instructions = "Solve the problem. Put your final answer in <answer></answer>.\n"

    @property
    def shows_images(self) -> bool:
        return self.rules.pictures

    def act(self, reply: str) -> Step:
        misses = self.rules.max_turns - self.turns_left - 1
        answer = final_answer(reply)
        right, timeouts = grade(answer, self.problem.answers, self.problem.question, self.rules.ordered)
        if misses == 0:
            self._timeouts = 0
        self._timeouts += timeouts  # Only the last step's measures count, so each carries the episode's sum.
        note = explain(answer, right)
        if answer is None:
            note += r" It must stand in <answer></answer> or \boxed{}."
        elif right and misses:
            note += " Each earlier miss halves the reward."
        elif timeouts and not right:
            note += " The grader gave up on the comparison, which counts as wrong."
        return Step(
            Observation("Correct." if right else "Wrong. Try again."),
            reward=0.5**misses if right else 0.0,
            terminated=right,
            success=right,
            valid=answer is not None,
            measures={"first_attempt": float(right and misses == 0), "grading_timeouts": self._timeouts},
            note=note,
        )

    def solve(self) -> str:
        return f"<answer>{self.problem.answers[0]}</answer>"

    def guess(self, rng: np.random.Generator) -> str | None:
        problems = self.problems(self.split)
        index = rng.integers(len(problems))
        other = problems[index - 1] if problems[index] is self.problem else problems[index]
        return f"<answer>{other.answers[0]}</answer>"

    def notes(self) -> list[str]:
        rows = self.data.rows
        readable = {answers for answers in {row.answers for row in rows} if any(map(is_readable, answers))}
        unreadable = [row for row in rows if row.answers not in readable]
        if not unreadable:
            return super().notes()
        note = (
            f"The grader cannot read {len(unreadable):,} of {len(rows):,} references, so only their own text "
            f"scores. The first is {unreadable[0].answers[0]!r:.80}, at {unreadable[0].place}."
        )
        return [*super().notes(), note]
