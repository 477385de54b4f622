"""Planning over several turns: walk to the goal of a maze whose walls training never shows.

In every maze, heading straight for the goal can end at a wall.
"""

import math
import random
from itertools import product

from pydantic import Field, PositiveInt

from freshper.data.splits import split_of
from freshper.envs.base import Split
from freshper.envs.grid import HOW_TO_MOVE, MOVES, Cell, Grid, GridRules, shifted, shortest_plan
from freshper.errors import UserError

_WALL_CHANCE = 0.3
_PLACINGS = 8  # of the player and the goal, before other walls are drawn


class MazeRules(GridRules):
    size: int = Field(4, ge=4, le=16)
    """The side of the square maze, in cells."""
    min_moves: PositiveInt = 4
    """The fewest moves that the shortest path may have."""


class Maze(Grid[MazeRules]):
    rules_type = MazeRules
    instructions = (
        f"Walk through the maze to the goal.\nSymbols: P you, _ floor, # wall, G goal.\n{HOW_TO_MOVE}"
    )

    def draw_board(self, seed: int, split: Split) -> None:
        rng = random.Random(f"{split} {seed}")
        cells = list(product(range(self.rules.size), range(self.rules.size)))
        for _ in range(self.board_draws):
            self.floor = [cell for cell in cells if rng.random() > _WALL_CHANCE]
            if len(self.floor) > 1 and split_of(self.deciding_fact()) == split and self.set_up(rng):
                return
        raise UserError(
            f"no {split} maze fits the rules ({self.rules}). Lower min_moves, or raise max_turns."
        )

    def set_up(self, rng: random.Random) -> bool:
        for _ in range(_PLACINGS):
            self.player, self.goal = rng.sample(self.floor, 2)
            if self._can_get_stuck(self.player):
                plan = self.plan()
                if plan and self.rules.min_moves <= len(plan) <= self.rules.max_turns:
                    return True
        return False

    def _can_get_stuck(self, cell: Cell) -> bool:
        """Return whether walking only towards the goal can end at a wall."""
        distance = math.dist(cell, self.goal)
        nearer = [to for _, to in self._open_moves(cell) if math.dist(to, self.goal) < distance]
        return cell != self.goal and (not nearer or any(map(self._can_get_stuck, nearer)))

    def _open_moves(self, cell: Cell) -> list[tuple[str, Cell]]:
        moves = [(move, shifted(cell, move)) for move in MOVES]
        return [(move, to) for move, to in moves if to in self.floor]

    def deciding_fact(self) -> str:
        """Return the walls alone, since a walk from another start may pass through this one."""
        return str(self.floor)

    def move(self, move: str) -> tuple[float, bool, bool]:
        if shifted(self.player, move) in self.floor:
            self.player = shifted(self.player, move)
        is_won = self.player == self.goal
        return float(is_won), is_won, is_won

    def plan(self) -> list[str] | None:
        return shortest_plan(self.player, self._open_moves, lambda cell: cell == self.goal)

    def board(self) -> str:
        symbols = dict.fromkeys(self.floor, "_") | {self.goal: "G", self.player: "P"}
        side = range(self.rules.size)
        return "\n".join("".join(symbols.get((row, column), "#") for column in side) for row in side)
