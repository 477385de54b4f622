"""An environment: find a number by halving. Its setting is envs/guess.yaml.

freshper train --env guess --out runs/guess iterations=15
"""

import random
import re

from freshper.envs import Env, Observation, Rules, Step


class GuessRules(Rules):
    highest: int = 15
    """The largest number that the secret can be."""


class Guess(Env[GuessRules]):
    rules_type = GuessRules
    instructions = "Find my number. Reply as in <answer>7</answer>.\n"

    def start(self, seed: int, split: str) -> Observation:
        self.low, self.high = 1, self.rules.highest
        self.secret = random.Random(f"{split} {seed}").randint(self.low, self.high)
        return Observation("Go", reference=str(self.secret))

    def act(self, reply: str) -> Step:
        found = re.search(r"<answer>(\d+)</answer>", reply)
        if not found:
            return Step(Observation("Invalid"), 0.0, valid=False, note="It named no number.")
        number = int(found[1])
        if number == self.secret:
            return Step(Observation("Right"), 1.0, terminated=True, success=True)
        if number < self.secret:
            self.low = max(self.low, number + 1)
            return Step(Observation("Higher"), 0.0)
        self.high = min(self.high, number - 1)
        return Step(Observation("Lower"), 0.0)

    def solve(self) -> str:
        return f"<answer>{(self.low + self.high) // 2}</answer>"
