"""Walk around a cliff in as few steps as possible. There is one board, so none is held out."""

import random

from gymnasium.envs.toy_text.cliffwalking import CliffWalkingEnv

from freshper.envs.grid import HOW_TO_MOVE, GridRules, GymnasiumGrid


class CliffWalking(GymnasiumGrid[GridRules]):
    rules_type = GridRules
    actions = ("Up", "Right", "Down", "Left")
    _transitions = CliffWalkingEnv().P
    turn_cost = 1.0
    holds_out_boards = False
    instructions = (
        "Walk to the goal in as few steps as you can. Each step costs 1. "
        "Stepping off the cliff costs 100 and sends you back to the start.\n"
        "Symbols: P you, _ ground, C cliff, S start, G goal.\n" + HOW_TO_MOVE
    )

    def set_up(self, rng: random.Random) -> bool:
        self.rows = ["_" * 12] * 3 + ["S" + "C" * 10 + "G"]
        self.player = "".join(self.rows).index("S")
        return True

    def move(self, move: str) -> tuple[float, bool, bool]:
        [(_, cell, reward, is_over)] = self._transitions[self.player][self.actions.index(move)]
        self.player = int(cell)
        return float(reward), bool(is_over), self.ground(cell) == "G"

    def outcome(self, reward: float) -> str:
        return "and stepped off the cliff" if reward < -self.turn_cost else ""
