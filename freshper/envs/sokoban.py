"""Push every box onto a target. Rooms come from reverse play, so each is solvable in the turn limit."""

import random
from functools import cache
from itertools import product
from typing import Self

from pydantic import Field, PositiveInt, model_validator

from freshper.envs.grid import HOW_TO_MOVE, MOVES, Cell, Grid, GridRules, shifted, shortest_plan

Position = tuple[Cell, frozenset[Cell]]  # the player and the boxes
_INNER_WALL_CHANCE = 0.15
_PULL_CHANCE = 0.75
_SOLVED_REWARD = 10.0
_MOST_UNDONE_MOVES = 600_000  # in the search for one room, so that hopeless rules are refused in seconds


class SokobanRules(GridRules):
    size: int = Field(ge=5, le=16)
    """The side of the square room in cells, with its outer wall."""
    boxes: PositiveInt
    """How many boxes the room has, and as many targets. It may be at most (`size` − 2)² / 2."""
    max_turns: int = Field(gt=0, le=1000)
    """How many moves an episode may take. Every room can be solved within them."""

    @model_validator(mode="after")
    def _boxes_fit(self) -> Self:
        most = (self.size - 2) ** 2 // 2  # Each box needs a cell, and so does its target.
        if self.boxes > most:
            raise ValueError(f"boxes: size {self.size} has room for at most {most}. Lower it, or raise size")
        return self


class Sokoban(Grid[SokobanRules]):
    rules_type = SokobanRules
    turn_cost = 0.1
    instructions = (
        "Solve this Sokoban room: push every box onto a target. You cannot pull a box, "
        "or push one into a wall or another box.\n"
        "Symbols: # wall, _ floor, O target, X box, √ box on target, P you, S you on a target.\n"
        + HOW_TO_MOVE
    )

    floor: frozenset[Cell]
    targets: frozenset[Cell]
    position: Position

    def __init__(self, rules: SokobanRules) -> None:
        super().__init__(rules)
        self.board_draws = min(self.board_draws, _MOST_UNDONE_MOVES // rules.max_turns)

    def set_up(self, rng: random.Random) -> bool:
        inside = product(range(1, self.rules.size - 1), repeat=2)
        floor = [(row, column) for row, column in inside if rng.random() > _INNER_WALL_CHANCE]
        if len(floor) <= self.rules.boxes:
            return False
        self.floor = frozenset(floor)
        self.targets = frozenset(rng.sample(floor, self.rules.boxes))
        # The last move of a solution is a push, so the player ends beside a box.
        player = shifted(rng.choice(sorted(self.targets)), rng.choice(list(MOVES)))
        if player not in self.floor or player in self.targets:
            return False
        self.position = player, self.targets
        for _ in range(self.rules.max_turns):
            self._undo_a_move(rng)
        _, boxes = self.position
        return self.targets.isdisjoint(boxes)

    def _undo_a_move(self, rng: random.Random) -> None:
        """Step to a free cell, often pulling the box behind. A box still on a target is pulled first."""
        player, boxes = self.position
        neighbours = _ahead_and_behind(player)
        free = [(ahead, behind) for ahead, behind in neighbours if ahead in self.floor and ahead not in boxes]
        if not free:
            return
        urgent = [(ahead, behind) for ahead, behind in free if behind in boxes and behind in self.targets]
        ahead, behind = rng.choice(urgent or free)
        if behind in boxes and (urgent or rng.random() < _PULL_CHANCE):
            boxes = boxes - {behind} | {player}
        self.position = ahead, boxes

    def _after(self, position: Position, move: str) -> Position:
        player, boxes = position
        ahead, beyond = shifted(player, move), shifted(player, move, 2)
        if ahead not in boxes:
            return (ahead, boxes) if ahead in self.floor else position
        if beyond in self.floor and beyond not in boxes:
            return ahead, boxes - {ahead} | {beyond}
        return position

    def move(self, move: str) -> tuple[float, bool, bool]:
        _, boxes_before = self.position
        self.position = self._after(self.position, move)
        _, boxes = self.position
        reward: float = len(boxes & self.targets) - len(boxes_before & self.targets)
        is_solved = boxes == self.targets
        if is_solved:
            reward += _SOLVED_REWARD
        return reward - self.turn_cost, is_solved, is_solved

    def outcome(self, reward: float) -> str:
        if reward == -self.turn_cost:
            return ""
        return f"and pushed a box {'onto' if reward > 0 else 'off'} a target"

    def plan(self) -> list[str] | None:
        return shortest_plan(
            self.position,
            lambda position: ((move, self._after(position, move)) for move in MOVES),
            lambda position: position[1] == self.targets,
        )

    def board(self) -> str:
        rows = [["#"] * self.rules.size for _ in range(self.rules.size)]
        player, boxes = self.position
        for cells, (off_target, on_target) in ((self.floor, "_O"), (boxes, "X√"), ([player], "PS")):
            for row, column in cells:
                rows[row][column] = on_target if (row, column) in self.targets else off_target
        return "\n".join(map("".join, rows))


@cache
def _ahead_and_behind(cell: Cell) -> list[tuple[Cell, Cell]]:
    return [(shifted(cell, move), shifted(cell, move, -1)) for move in MOVES]
