"""Walk around a cliff in as few steps as possible. There is one board, so none is held out."""

import random
from functools import cache

from gymnasium.envs.toy_text.cliffwalking import CliffWalkingEnv
from pydantic import NonNegativeFloat

from freshper.envs.base import Rules, Split
from freshper.envs.grid import HOW_TO_MOVE, GymnasiumGrid, Transitions


class CliffWalkingRules(Rules):
    format_penalty: NonNegativeFloat = 0.15
    """What an invalid reply takes from the training reward. The reported score is not affected."""


class CliffWalking(GymnasiumGrid[CliffWalkingRules]):
    rules_type = CliffWalkingRules
    actions = ("Up", "Right", "Down", "Left")
    turn_cost = 1.0
    instructions = (
        "Walk to the goal in as few steps as you can. Each step costs 1. "
        "Stepping off the cliff costs 100 and sends you back to the start.\n"
        "Symbols: P you, _ ground, C cliff, S start, G goal.\n" + HOW_TO_MOVE
    )

    def set_up(self, rng: random.Random) -> bool:
        self.rows = ["_" * 12] * 3 + ["S" + "C" * 10 + "G"]
        self.player = "".join(self.rows).index("S")
        return True

    def belongs_to(self, split: Split) -> bool:
        return True

    def transition(self, action: int) -> tuple[int, float, bool]:
        [(_, cell, reward, is_over)] = _transitions()[self.player][action]
        return cell, reward, is_over


@cache
def _transitions() -> Transitions:
    return CliffWalkingEnv().P
