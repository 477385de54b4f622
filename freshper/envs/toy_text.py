"""Grid worlds whose dynamics are a Gymnasium transition table."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from freshper.envs.base import R
from freshper.envs.grid import MOVES, Grid, shortest_plan

Outcome = tuple[float, int, float, bool]  # chance, next state, reward, episode over
Transitions = dict[int, dict[int, list[Outcome]]]  # by state, then by action


class ToyText(Grid[R]):
    actions: ClassVar[tuple[str, ...]]
    """The moves, in the order of Gymnasium's action numbers."""

    rows: list[str]
    player: int

    @abstractmethod
    def outcome(self, action: int) -> Outcome:
        """What follows from the player's cell."""

    def move(self, move: str) -> tuple[float, bool, bool]:
        _, state, reward, over = self.outcome(self.actions.index(move))
        self.player = int(state)
        return float(reward), bool(over), self._ground(self.player) == "G"

    def plan(self) -> list[str] | None:
        width = len(self.rows[0])

        def safe_steps(state: int) -> Iterator[tuple[str, int]]:
            for move, (down, right) in MOVES.items():
                row, column = state // width + down, state % width + right
                if 0 <= row < len(self.rows) and 0 <= column < width and self.rows[row][column] in "_SG":
                    yield move, row * width + column

        return shortest_plan(self.player, safe_steps, lambda state: self._ground(state) == "G")

    def board(self) -> str:
        row, column = divmod(self.player, len(self.rows[0]))
        rows = list(self.rows)
        rows[row] = f"{rows[row][:column]}P{rows[row][column + 1 :]}"
        return "\n".join(rows)

    def _ground(self, state: int) -> str:
        row, column = divmod(state, len(self.rows[0]))
        return self.rows[row][column]
